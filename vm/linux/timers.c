/* vm/linux/timers.c - timers, and the instruction count at which the next thing is due. */
#include "vm/linux/calls.h"

#include <sys/time.h>
#include <time.h>

enum {
    MAX_TIMERS = 4096,
    /* Under the host's clock, the instructions between looks at it. */
    LEAST_PATIENCE = 1 << 17,
    MOST_PATIENCE = 1 << 22,
    SHORTEST_INTERVAL = 10000, /* a handler must be able to return in between */
};

struct timer {
    struct process *process;
    int id; /* negative for an interval timer */
    bool counts_instructions;
    int clock;
    int signal; /* 0 for none */
    int task_id;
    union sigval value;
    uint64_t deadline; /* NEVER if it is off */
    uint64_t interval;
    int overruns;
};

static uint64_t now_for(const struct timer *timer)
{
    return timer->counts_instructions ? timer->process->instructions
                                      : kernel_nanoseconds(timer->process->kernel);
}

static void expect_after(struct kernel *kernel, uint64_t span)
{
    if (kernel->options.host_clock)
        span = CLAMP(span, LEAST_PATIENCE, MOST_PATIENCE);
    kernel->alarm_at = MIN(kernel->alarm_at, kernel->instructions + span);
}

void kernel_note_deadline(struct kernel *kernel, uint64_t deadline)
{
    if (deadline == NEVER)
        return;
    const uint64_t now = kernel_nanoseconds(kernel);
    expect_after(kernel, deadline - MIN(deadline, now));
}

static void fire(struct timer *timer, uint64_t now)
{
    const uint64_t missed = timer->interval == 0 ? 0 : (now - timer->deadline) / timer->interval;
    struct task *task = task_find(timer->process->kernel, timer->task_id);
    siginfo_t info = signal_from(NULL, timer->signal, timer->id < 0 ? SI_KERNEL : SI_TIMER);
    timer->deadline =
        timer->interval == 0 ? NEVER : timer->deadline + (missed + 1) * timer->interval;
    if (timer->signal == 0 || (timer->task_id != 0 && !task))
        return;
    if ((task ? task->pending.signals : timer->process->pending.signals) &
            SIGNAL_BIT(timer->signal) &&
        timer->interval != 0) {
        timer->overruns += timer->overruns < INT_MAX;
        return;
    }
    info.si_timerid = MAX(timer->id, 0);
    info.si_overrun = timer->overruns = (int)MIN(missed, INT_MAX);
    info.si_value = timer->value;
    signal_send(timer->process, task, &info);
}

/* One whose signal changes nothing does not keep a deadlocked run alive. */
static bool can_be_noticed(const struct timer *timer)
{
    return timer->signal != 0 && !signal_is_ignored(timer->process, timer->signal) &&
           !(timer->process->pending.signals & SIGNAL_BIT(timer->signal));
}

void process_resume_timers(const struct process *process)
{
    const GPtrArray *timers = process->kernel->timers;
    for (guint i = 0; i < timers->len; i++) {
        const struct timer *timer = timers->pdata[i];
        if (timer->process == process && timer->counts_instructions && timer->deadline != NEVER)
            expect_after(process->kernel,
                         timer->deadline - MIN(timer->deadline, process->instructions));
    }
}

uint64_t kernel_ring(struct kernel *kernel)
{
    const uint64_t now = kernel_nanoseconds(kernel);
    uint64_t next = NEVER;
    kernel->alarm_at = NEVER;
    for (guint i = 0; i < kernel->timers->len; i++) {
        struct timer *timer = kernel->timers->pdata[i];
        const uint64_t its_now = timer->counts_instructions ? timer->process->instructions : now;
        if (timer->deadline <= its_now)
            fire(timer, its_now);
        if (timer->deadline != NEVER && !timer->counts_instructions)
            expect_after(kernel, timer->deadline - its_now);
        if (!timer->counts_instructions && can_be_noticed(timer))
            next = MIN(next, timer->deadline);
    }
    while (!g_sequence_is_empty(kernel->deadlines)) {
        struct task *task = g_sequence_get(g_sequence_get_begin_iter(kernel->deadlines));
        if (task->call.deadline > now) {
            next = MIN(next, task->call.deadline);
            break;
        }
        task_wake(task);
    }
    if (kernel->current)
        process_resume_timers(kernel->current->process);
    if (next != NEVER)
        expect_after(kernel, next - now);
    return next;
}

void process_drop_timers(struct process *process, bool interval_timers_too)
{
    GPtrArray *timers = process->kernel->timers;
    for (guint i = timers->len; i-- > 0;) {
        const struct timer *timer = timers->pdata[i];
        if (timer->process == process && (interval_timers_too || timer->id >= 0))
            g_ptr_array_remove_index(timers, i);
    }
}

static struct timer *find_timer(const struct call *call, int id)
{
    for (guint i = 0; i < call->kernel->timers->len; i++) {
        struct timer *timer = call->kernel->timers->pdata[i];
        if (timer->process == call->process && timer->id == id)
            return timer;
    }
    return NULL;
}

static struct timer *add_timer(const struct call *call, struct timer timer)
{
    GPtrArray *timers = call->kernel->timers;
    timer.process = call->process;
    timer.deadline = NEVER;
    g_ptr_array_add(timers, g_memdup2(&timer, sizeof timer));
    return timers->pdata[timers->len - 1];
}

static struct timer *interval_timer(const struct call *call, unsigned which)
{
    static const int signals[] = {
        [ITIMER_REAL] = SIGALRM, [ITIMER_VIRTUAL] = SIGVTALRM, [ITIMER_PROF] = SIGPROF};
    const int id = -1 - (int)which;
    struct timer *timer = find_timer(call, id);
    return timer ? timer
                 : add_timer(call, (struct timer){.id = id,
                                                  .counts_instructions = which != ITIMER_REAL,
                                                  .signal = signals[which]});
}

static uint64_t time_left(const struct timer *timer)
{
    const uint64_t now = now_for(timer);
    return timer->deadline == NEVER ? 0 : MAX(timer->deadline - MIN(timer->deadline, now), 1000);
}

/* A span of 0 turns it off. */
static void set_timer(struct timer *timer, uint64_t span, uint64_t interval)
{
    const uint64_t longest = UINT64_C(1) << 61;
    timer->interval = interval == 0 ? 0 : CLAMP(interval, SHORTEST_INTERVAL, longest);
    timer->deadline = span == 0 ? NEVER : now_for(timer) + MIN(span, longest);
    kernel_ring(timer->process->kernel);
}

/* They outlast execve, as interval timers do, and so have negative ids too. */
void process_limit_time(struct process *process)
{
    const struct call call = {.process = process, .kernel = process->kernel};
    for (int hard = 0; hard <= 1; hard++) {
        const int id = INT_MIN + hard;
        const uint64_t seconds = process->limits[RLIMIT_CPU][hard];
        struct timer *timer = find_timer(&call, id);
        if (!timer)
            timer = add_timer(&call, (struct timer){.id = id,
                                                    .counts_instructions = true,
                                                    .signal = hard ? SIGKILL : SIGXCPU,
                                                    .interval = hard ? 0 : SECOND});
        timer->deadline = seconds > UINT32_MAX ? NEVER : seconds * SECOND;
    }
    kernel_ring(process->kernel);
}

int64_t sys_alarm(struct call *call)
{
    struct timer *timer = interval_timer(call, ITIMER_REAL);
    const uint64_t left = time_left(timer);
    set_timer(timer, (uint32_t)call->argument[0] * SECOND, 0);
    return (int64_t)MAX((left + SECOND / 2) / SECOND, left > 0);
}

static bool timeval_to_nanoseconds(struct timeval time, uint64_t *nanoseconds)
{
    return (uint64_t)time.tv_usec < 1000000 &&
           timespec_to_nanoseconds((struct timespec){time.tv_sec, time.tv_usec * 1000},
                                   nanoseconds);
}

int64_t sys_itimer(struct call *call)
{
    const bool setting = call->number == SYS_setitimer;
    struct itimerval wish = {0};
    uint64_t span = 0;
    uint64_t interval = 0;
    if (setting && call->argument[1] != 0 &&
        copy_in(call, call->argument[1], &wish, sizeof wish) < 0)
        return -EFAULT;
    if ((uint32_t)call->argument[0] > ITIMER_PROF ||
        !timeval_to_nanoseconds(wish.it_value, &span) ||
        !timeval_to_nanoseconds(wish.it_interval, &interval))
        return -EINVAL;
    struct timer *timer = interval_timer(call, (uint32_t)call->argument[0]);
    const struct itimerval old = {timeval_of(timer->interval), timeval_of(time_left(timer))};
    if (setting)
        set_timer(timer, span, interval);
    return copy_out_if_asked(call, call->argument[1 + setting], &old, sizeof old);
}

int64_t sys_timer_create(struct call *call)
{
    const int clock = (int)call->argument[0];
    const int id = call->process->last_timer_id;
    struct {
        union sigval value;
        int signal, notify, task_id;
    } event = {{.sival_int = id}, SIGALRM, SIGEV_SIGNAL, 0};
    if ((call->argument[1] != 0 && copy_in(call, call->argument[1], &event, sizeof event) < 0) ||
        copy_out(call, call->argument[2], &id, sizeof id) < 0)
        return -EFAULT;
    const struct task *task =
        event.notify & SIGEV_THREAD_ID ? task_find(call->kernel, event.task_id) : call->task;
    if (read_clock(call, clock) == NEVER || !task || task->process != call->process ||
        (event.notify != SIGEV_NONE && (unsigned)event.signal - 1 >= SIGNAL_COUNT))
        return -EINVAL;
    if (call->kernel->timers->len >= MAX_TIMERS || id == INT_MAX)
        return -EAGAIN;
    call->process->last_timer_id++;
    add_timer(call, (struct timer){.id = id,
                                   .counts_instructions = is_processor_clock(clock),
                                   .clock = clock,
                                   .signal = event.notify == SIGEV_NONE ? 0 : event.signal,
                                   .task_id = event.notify & SIGEV_THREAD_ID ? event.task_id : 0,
                                   .value = event.value});
    return 0;
}

static struct timer *named_timer(const struct call *call)
{
    return (int)call->argument[0] < 0 ? NULL : find_timer(call, (int)call->argument[0]);
}

/* timer_settime and timer_gettime. */
int64_t sys_timer_time(struct call *call)
{
    const bool setting = call->number == SYS_timer_settime;
    struct timer *timer = named_timer(call);
    struct itimerspec wish = {0};
    uint64_t span = 0;
    uint64_t interval = 0;
    if (setting && copy_in(call, call->argument[2], &wish, sizeof wish) < 0)
        return -EFAULT;
    if (!timer || !timespec_to_nanoseconds(wish.it_value, &span) ||
        !timespec_to_nanoseconds(wish.it_interval, &interval))
        return -EINVAL;
    const struct itimerspec old = {timespec_of(timer->interval), timespec_of(time_left(timer))};
    if (span != 0 && (call->argument[1] & TIMER_ABSTIME)) {
        const uint64_t now = read_clock(call, timer->clock);
        span = MAX(span - MIN(span, now), 1);
    }
    if (setting)
        set_timer(timer, span, interval);
    return copy_out_if_asked(call, call->argument[setting ? 3 : 1], &old, sizeof old);
}

int64_t sys_timer_delete(struct call *call)
{
    struct timer *timer = named_timer(call);
    return timer && g_ptr_array_remove(call->kernel->timers, timer) ? 0 : -EINVAL;
}

int64_t sys_timer_getoverrun(struct call *call)
{
    const struct timer *timer = named_timer(call);
    return timer ? timer->overruns : -EINVAL;
}
