/* A sweep that is parallel for hundreds of visits, and then now and again is not.
 * Usage: disturbed DISTURBANCE [FURTHER-VISITS]
 *
 * Good and disturbed visits run the same code on other data. Every update can be inverted and
 * depends on the old value, so a store that is early, lost or repeated shows in the last digest. */
#include "../guest/guest.h"

#include <setjmp.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

enum { ROWS = 64, COLUMNS = 760, CELLS = ROWS * COLUMNS, PAGE = 4096, SCRATCH = 64 };
enum { GOOD_VISITS = 200, DISTURBANCES = 8, VISITS_APART = 6, LINGERING = 1000000 };

enum event { NOTHING, LEAVE, SHORTEN, WRITE_OUT, FORK, MOVE_SOURCE, LINGER };

/* What one visit works on. */
struct plan {
    long rows;
    const uint64_t *source, *next_source;
    enum event events[ROWS];
    uint64_t divisors[ROWS];
    const uint64_t *source_rows[ROWS];
    uint64_t *target_rows[ROWS];
    long row_indices[ROWS];
    long row_ends[ROWS];
    long slots_written[ROWS], slots_read[ROWS];
};

/* The target has room on both sides, for a source that overlaps it. */
static _Alignas(PAGE) uint64_t source[CELLS], arena[3 * CELLS];
static uint64_t *const target = arena + CELLS;
static uint32_t cell_indices[CELLS];
static struct plan plan;
static volatile long columns = COLUMNS, row_end;
static volatile uint64_t scratch[SCRATCH];
static volatile uint64_t seen_by_handlers;
static sigjmp_buf abandoned;
static pid_t child = -1;

static uint64_t digest(void)
{
    uint64_t value = 0;
    for (long i = 0; i < CELLS; i++)
        value = (value ^ value >> 29) * 1099511628211 + target[i];
    return value;
}

static void print_state(void)
{
    printf("%016lx %016lx\n", digest(), seen_by_handlers);
    (void)fflush(stdout);
}

static void *page_of(const void *address)
{
    return (void *)((uintptr_t)address & -(uintptr_t)PAGE);
}

static void look(int signal, siginfo_t *info, void *context)
{
    (void)context;
    seen_by_handlers = seen_by_handlers * 3 + digest();
    if (signal == SIGSEGV)
        mprotect(page_of(info->si_addr), PAGE, PROT_READ | PROT_WRITE);
    if (signal == SIGFPE)
        siglongjmp(abandoned, 1);
}

__attribute__((noinline)) static void act(enum event event, long row)
{
    if (event == SHORTEN)
        plan.rows = row + 2;
    if (event == WRITE_OUT)
        REQUIRE(write(STDOUT_FILENO, target, sizeof source) == sizeof source);
    if (event == MOVE_SOURCE)
        plan.source = plan.next_source;
    for (volatile long i = 0; event == LINGER && i < LINGERING; i++)
        continue;
    if (event == FORK)
        REQUIRE((child = fork()) >= 0);
}

static inline void update_row(uint64_t *to, const uint64_t *from, uint64_t factor, long count)
{
    for (long j = 0; j < count; j++)
        to[j] = to[j] * factor + from[j];
}

__attribute__((noinline)) static void sweep_flat(void)
{
    const long count = columns;
    for (long i = 0; i < plan.rows; i++) {
        if (plan.events[i] == LEAVE)
            break;
        if (plan.events[i] != NOTHING)
            act(plan.events[i], i);
        update_row(target + i * count, plan.source + i * count, 15 / plan.divisors[i], count);
    }
}

__attribute__((noinline)) static void sweep_pointers(void)
{
    const long count = columns;
    for (long i = 0; i < ROWS; i++)
        update_row(plan.target_rows[i], plan.source_rows[i], 5, count);
}

__attribute__((noinline)) static void sweep_row_indices(void)
{
    const long count = columns;
    for (long i = 0; i < ROWS; i++)
        update_row(target + plan.row_indices[i] * count, source + i * count, 5, count);
}

__attribute__((noinline)) static void sweep_cell_indices(void)
{
    const long count = columns;
    for (long i = 0; i < ROWS; i++)
        for (long j = i * count; j < (i + 1) * count; j++)
            target[cell_indices[j]] = target[cell_indices[j]] * 5 + source[j];
}

/* Its bound is loaded in each iteration, and may move while the row runs. */
__attribute__((noinline)) static void sweep_loaded_bound(void)
{
    const long count = columns;
    for (long i = 0; i < ROWS; i++) {
        uint64_t *row = target + i * count;
        const long end = plan.row_ends[i];
        row_end = count;
        for (long j = 0; j < row_end; j++) {
            row[j] = row[j] * 5 + 1;
            row_end = j < count / 2 ? count : end;
        }
    }
}

/* Each row writes the even slots, and as a rule reads one of those. */
__attribute__((noinline)) static void sweep_scratch(void)
{
    const long count = columns;
    for (long i = 0; i < ROWS; i++) {
        for (long k = 0; k < SCRATCH; k += 2)
            scratch[k] = (uint64_t)(i + k);
        scratch[plan.slots_written[i]] = target[i * count];
        update_row(target + i * count, source + i * count, scratch[plan.slots_read[i]] | 1, count);
    }
}

/* The turns spread over the rows, so that some straddle the border however a visit is split. */
static long early_row(long turn)
{
    return 1 + 2 * turn;
}

static long late_row(long turn)
{
    return ROWS - 2 - 3 * turn;
}

static long any_row(long turn)
{
    return 2 + turn * 23 % (ROWS - 6);
}

/* From one cell to half of the array. */
static long shift(long turn)
{
    return turn == DISTURBANCES - 1 ? 1 : (CELLS / 2 >> turn) + turn;
}

static void do_nothing(long turn)
{
    (void)turn;
}

/* Before the visit, or once its first rows have looked as usual. */
static void move_source(long turn, const uint64_t *to)
{
    plan.next_source = to;
    plan.events[turn % 2 ? 0 : early_row(turn) + 3] = MOVE_SOURCE;
}

static void source_behind(long turn)
{
    move_source(turn, target - shift(turn));
}

static void source_ahead(long turn)
{
    move_source(turn, target + shift(turn));
}

static void read_earlier_row(long turn)
{
    plan.source_rows[late_row(turn)] = plan.target_rows[early_row(turn)];
}

static void read_later_row(long turn)
{
    plan.source_rows[early_row(turn)] = plan.target_rows[late_row(turn)];
}

static void write_later_row(long turn)
{
    plan.target_rows[early_row(turn)] = plan.target_rows[late_row(turn)];
}

static void write_later_source(long turn)
{
    plan.target_rows[early_row(turn)] = source + late_row(turn) * COLUMNS;
}

static void write_earlier_source(long turn)
{
    plan.target_rows[late_row(turn)] = source + early_row(turn) * COLUMNS;
}

static void collide_rows(long turn)
{
    if (turn % 2)
        plan.row_indices[late_row(turn)] = early_row(turn);
    else
        plan.row_indices[early_row(turn)] = late_row(turn);
}

static void collide_cells(long turn)
{
    const long cells[] = {early_row(turn) * COLUMNS + 100, late_row(turn) * COLUMNS + 200};
    cell_indices[cells[turn % 2]] = (uint32_t)cells[1 - turn % 2];
}

static void lengthen_row(long turn)
{
    plan.row_ends[turn % 2 ? ROWS / 2 + turn : early_row(turn) + 3] = CELLS * 3 / 4;
}

static void carry_through_scratch(long turn)
{
    plan.slots_written[early_row(turn) + 3] = plan.slots_read[late_row(turn)] = SCRATCH / 2 + 1;
}

static void leave(long turn)
{
    plan.events[any_row(turn)] = LEAVE;
}

/* The bound falls before the visit, or during it. */
static void shorten(long turn)
{
    if (turn % 2)
        plan.rows = any_row(turn);
    else
        plan.events[any_row(turn)] = SHORTEN;
}

/* A division between two rows, or a store or a load within one. */
static void fault_at(long row, long turn)
{
    if (turn % 3 == 0)
        plan.divisors[row] = 0;
    else if (turn % 3 == 1)
        mprotect(page_of(target + row * COLUMNS), PAGE, PROT_READ);
    else
        mprotect(page_of(source + row * COLUMNS), PAGE, PROT_NONE);
}

static void fault_early(long turn)
{
    fault_at(early_row(turn), turn);
}

static void fault_late(long turn)
{
    fault_at(late_row(turn), turn);
}

static void linger(long turn)
{
    plan.events[early_row(turn) + 3] = LINGER;
}

/* An instruction takes a nanosecond of virtual time, so a row takes over five microseconds. A timer
 * that was due after the visit falls within it if a row lingers. */
static void set_timer(long turn)
{
    const long rows = turn % 2 ? any_row(turn) : 4 * (long)ROWS;
    if (turn % 2 == 0)
        linger(turn);
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 5 * rows}, NULL);
}

static void write_out(long turn)
{
    plan.events[any_row(turn)] = WRITE_OUT;
}

static void fork_within(long turn)
{
    plan.events[any_row(turn)] = FORK;
}

static const struct disturbance {
    const char *name;
    void (*sweep)(void);
    void (*prepare)(long turn);
} disturbances[] = {
    {"none", sweep_flat, do_nothing},
    {"source-behind", sweep_flat, source_behind},
    {"source-ahead", sweep_flat, source_ahead},
    {"read-earlier-row", sweep_pointers, read_earlier_row},
    {"read-later-row", sweep_pointers, read_later_row},
    {"write-later-row", sweep_pointers, write_later_row},
    {"write-later-source", sweep_pointers, write_later_source},
    {"write-earlier-source", sweep_pointers, write_earlier_source},
    {"colliding-rows", sweep_row_indices, collide_rows},
    {"colliding-cells", sweep_cell_indices, collide_cells},
    {"longer-row", sweep_loaded_bound, lengthen_row},
    {"carried-scratch", sweep_scratch, carry_through_scratch},
    {"early-exit", sweep_flat, leave},
    {"shorter-range", sweep_flat, shorten},
    {"early-fault", sweep_flat, fault_early},
    {"late-fault", sweep_flat, fault_late},
    {"lingering", sweep_flat, linger},
    {"timer", sweep_flat, set_timer},
    {"system-call", sweep_flat, write_out},
    {"fork", sweep_flat, fork_within},
    {NULL, NULL, NULL},
};

static void plan_good_visits(void)
{
    plan = (struct plan){.rows = ROWS, .source = source};
    for (long i = 0; i < ROWS; i++) {
        plan.divisors[i] = 3;
        plan.source_rows[i] = source + i * COLUMNS;
        plan.target_rows[i] = target + i * COLUMNS;
        plan.row_indices[i] = i;
        plan.row_ends[i] = COLUMNS;
    }
    for (uint32_t i = 0; i < CELLS; i++)
        cell_indices[i] = i;
}

static void visit_disturbed(const struct disturbance *disturbance, long turn)
{
    disturbance->prepare(turn);
    if (sigsetjmp(abandoned, 1) == 0)
        disturbance->sweep();
    plan_good_visits();
    /* The child's further visits must not reach its parent's array. */
    if (child == 0) {
        disturbance->sweep();
        disturbance->sweep();
        print_state();
        _exit(0);
    }
    if (child > 0)
        REQUIRE(wait(NULL) == child);
    print_state();
}

static void visit(const struct disturbance *disturbance, long times)
{
    for (long i = 0; i < times; i++)
        disturbance->sweep();
}

int main(int argc, char **argv)
{
    const struct disturbance *disturbance = disturbances;
    REQUIRE(argc > 1);
    while (disturbance->name && strcmp(disturbance->name, argv[1]) != 0)
        disturbance++;
    REQUIRE(disturbance->name);
    handle(SIGSEGV, look, 0);
    handle(SIGFPE, look, 0);
    handle(SIGALRM, look, 0);
    for (uint64_t i = 0; i < CELLS; i++)
        source[i] = (i + 1) * 0x9e3779b97f4a7c15;
    plan_good_visits();

    visit(disturbance, GOOD_VISITS);
    print_state();
    for (long turn = 0; turn < DISTURBANCES; turn++) {
        visit_disturbed(disturbance, turn);
        visit(disturbance, VISITS_APART);
    }
    visit(disturbance, argc > 2 ? strtol(argv[2], NULL, 10) : 0);
    print_state();
}
