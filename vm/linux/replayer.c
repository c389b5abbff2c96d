#include "vm/linux/replayer.h"

#include "state/failure.h"
#include "state/ranges.h"
#include "vm/linux/calls.h"

#include <Zydis/Mnemonic.h>
#include <inttypes.h>
#include <sys/mman.h>
#include <unistd.h>

/* A replay that runs this far past its next stop has diverged. A nearer horizon would change how it
 * speculates. */
#define OVERRUN (UINT64_C(1) << 32)

static const char truncated[] = "the recording is truncated there; copy or make it again";

struct replayer {
    struct kernel *kernel;
    struct log_reader *log;
    bool is_truncated;
    GHashTable *spaces; /* by number; each is a user of its space */
    GHashTable *files;  /* number -> descriptor */
    struct space *selected;
    struct run_status status;
    union {
        uint8_t bytes[EFFECT_PIECE_BYTES];
        uint64_t numbers[REGISTER_WORDS];
        struct run_status status;
        struct program_facts facts;
    } data;
};

static bool give_up(struct replayer *replayer, const char *how)
{
    struct kernel *kernel = replayer->kernel;
    const struct task *task = kernel->current;
    g_autofree char *call = task && task->in_call ? syscall_name(task->call.number) : NULL;
    if (!kernel->host.failure)
        fail(&kernel->host.failure, STATUS_FAILED,
             "the replay stopped after %" PRIu64 " instructions, at %s: %s", kernel->instructions,
             call ? call : "no call", how);
    return false;
}

static struct space *space_numbered(const struct replayer *replayer, uint64_t number)
{
    return g_hash_table_lookup(replayer->spaces, GSIZE_TO_POINTER(number));
}

static bool add_space(struct replayer *replayer, uint64_t number, uint64_t original_number)
{
    const struct space *original = space_numbered(replayer, original_number);
    if (space_numbered(replayer, number) || (original_number != 0 && !original))
        return false;
    struct space *space = original ? space_copy(original) : space_create_empty(replayer->kernel);
    return space ? g_hash_table_insert(replayer->spaces, GSIZE_TO_POINTER(number), space)
                 : give_up(replayer, "this machine has no room for another process");
}

static gboolean is_space(gpointer number, gpointer space, gpointer wanted)
{
    (void)number;
    return space == wanted;
}

static void forget_task(struct task *task)
{
    struct process *process = task->process;
    task_free(task);
    if (process->tasks->len == 0)
        process_destroy(process);
}

static bool end_program(struct replayer *replayer, bool for_good)
{
    struct kernel *kernel = replayer->kernel;
    struct space *space = replayer->selected;
    kernel_make_resident(kernel, space);
    if (!for_good) {
        space_end_program(kernel, space, false);
        return true;
    }
    for (guint i = kernel->processes->len; i-- > 0;)
        if (((struct process *)kernel->processes->pdata[i])->space == space)
            process_destroy(kernel->processes->pdata[i]);
    g_hash_table_foreach_remove(replayer->spaces, is_space, space);
    space_release(kernel, g_steal_pointer(&replayer->selected));
    return true;
}

static bool describe_program(struct replayer *replayer, size_t size)
{
    const struct program_facts *facts = &replayer->data.facts;
    struct space *space = replayer->selected;
    if (size < sizeof *facts)
        return false;
    space->entry = facts->entry;
    space->interpreter = facts->interpreter;
    space->stack = facts->stack;
    memcpy(space->hash, facts->hash, sizeof facts->hash);
    g_free(space->executable);
    space->executable =
        g_strndup((const char *)replayer->data.bytes + sizeof *facts, size - sizeof *facts);
    return true;
}

/* The task that leaves the processor keeps its registers, for a debugger. */
static bool set_registers(struct replayer *replayer, const uint64_t mask[2], size_t size)
{
    struct space *space = replayer->selected;
    struct registers *registers = &space->state.registers;
    size_t count = 0;
    if (space->loaded)
        space->loaded->registers = *registers;
    for (size_t i = 0; i < REGISTER_WORDS; i++)
        if (mask[i / 64] & BIT(i % 64))
            memcpy((uint8_t *)registers + i * sizeof(uint64_t), &replayer->data.numbers[count++],
                   sizeof(uint64_t));
    return size == count * sizeof(uint64_t) && registers->mxcsr <= UINT16_MAX &&
           registers->mode_bits == 64 && registers->privilege == 0;
}

static int file_numbered(const struct replayer *replayer, uint64_t number)
{
    gpointer file = g_hash_table_lookup(replayer->files, GSIZE_TO_POINTER(number));
    return file ? GPOINTER_TO_INT(file) : -1;
}

static bool size_file(struct replayer *replayer, uint64_t number, uint64_t size)
{
    if (file_numbered(replayer, number) < 0)
        g_hash_table_insert(replayer->files, GSIZE_TO_POINTER(number),
                            GINT_TO_POINTER(memfd_create("ascvm-replayed", MFD_CLOEXEC)));
    return ftruncate(file_numbered(replayer, number), (off_t)size) == 0;
}

static bool print(const struct replayer *replayer, uint64_t stream, const void *bytes, size_t size)
{
    if (stream != STDOUT_FILENO && stream != STDERR_FILENO)
        return false;
    host_echo(&replayer->kernel->host, (int)stream, bytes, size);
    return true;
}

static bool is_mapped(const struct memory *memory, struct range range)
{
    return memory_span(memory, range.start, range_size(range), PAGE_MAPPED) == range_size(range);
}

static bool remap(struct replayer *replayer, enum effect effect, struct range range)
{
    struct memory *memory = replayer->selected->state.memory;
    const uint64_t *numbers = replayer->data.numbers;
    if ((range.start | range.end) % PAGE_BYTES != 0 || range.start < GUEST_FLOOR)
        return false;
    if (effect == EFFECT_PROTECT)
        return (is_mapped(memory, range) ? memory_protect : memory_map)(
            memory, range,
            (unsigned)numbers[0] &
                (PAGE_PERMISSIONS | (numbers[0] & PAGE_SHARED ? PAGE_BORROWED : 0)));
    if (!is_mapped(memory, range))
        return false;
    switch (effect) {
    case EFFECT_UNMAP:
        memory_unmap(memory, range);
        return true;
    case EFFECT_ZERO:
        memory_zero(memory, range);
        return true;
    case EFFECT_MOVE:
        return numbers[0] < GUEST_LIMIT &&
               is_mapped(memory, (struct range){numbers[0], numbers[0] + range_size(range)}) &&
               memory_move(memory, range, numbers[0]);
    case EFFECT_SHARE:
        return memory_share_file(memory, range, file_numbered(replayer, numbers[0]), numbers[1]);
    case EFFECT_SHARE_AGAIN:
        return (memory_page_flags(memory, numbers[0]) & PAGE_SHARED) &&
               memory_share_again(memory, range, memory_host(memory, numbers[0]));
    default:
        return false;
    }
}

static bool apply_to_range(struct replayer *replayer, enum effect effect, struct range range,
                           size_t size)
{
    struct memory *memory = replayer->selected->state.memory;
    const uint64_t *numbers = replayer->data.numbers;
    if (range.start > range.end || range.end > GUEST_LIMIT)
        return false;
    if (effect == EFFECT_READ)
        return memory_readable(memory, range.start, range_size(range)) != NULL;
    if (effect == EFFECT_WRITE) {
        uint8_t *target = memory_writable(memory, range.start, range_size(range));
        return target && size <= range_size(range) && memcpy(target, replayer->data.bytes, size);
    }
    if (effect != EFFECT_PRINT_MEMORY)
        return remap(replayer, effect, range);
    const uint8_t *bytes =
        state_bytes(&replayer->selected->state, range.start, range_size(range), PAGE_READ);
    return bytes && XXH3_64bits(bytes, range_size(range)) == numbers[1]
               ? print(replayer, numbers[0], bytes, range_size(range))
               : give_up(replayer, "it diverged from the recording, which has other bytes written");
}

static bool apply_to_space(struct replayer *replayer, enum effect effect,
                           const uint64_t operands[2], size_t size)
{
    switch (effect) {
    case EFFECT_PROGRAM:
        return describe_program(replayer, size);
    case EFFECT_PROGRAM_ENDS:
        return end_program(replayer, operands[0]);
    case EFFECT_REGISTERS:
        return set_registers(replayer, operands, size);
    case EFFECT_FILL:
        return operands[0] < GUEST_LIMIT &&
               is_mapped(replayer->selected->state.memory,
                         (struct range){operands[0], operands[0] + size}) &&
               memory_fill(replayer->selected->state.memory, operands[0], replayer->data.bytes,
                           size);
    default:
        return apply_to_range(replayer, effect, (struct range){operands[0], operands[1]}, size);
    }
}

/* A task that never ran is not known here. */
static bool apply_to_task(enum effect effect, struct task *task, int64_t result)
{
    if (task && effect == EFFECT_TASK_ENDS) {
        forget_task(task);
    } else if (task) {
        task->has_exited = effect == EFFECT_NO_RETURN;
        task->in_call = false;
        call_log_result(&task->call, result);
    }
    return true;
}

static bool apply(struct replayer *replayer, enum effect effect, const uint64_t operands[2],
                  size_t size)
{
    switch (effect) {
    case EFFECT_SELECT:
        return (replayer->selected = space_numbered(replayer, operands[0])) != NULL;
    case EFFECT_NEW_SPACE:
        return add_space(replayer, operands[0], operands[1]);
    case EFFECT_FILE_SIZE:
        return size_file(replayer, operands[0], operands[1]);
    case EFFECT_FILE_BYTES:
        return pwrite(file_numbered(replayer, operands[0]), replayer->data.bytes, size,
                      (off_t)operands[1]) == (ssize_t)size;
    case EFFECT_FILE_ENDS:
        return g_hash_table_remove(replayer->files, GSIZE_TO_POINTER(operands[0]));
    case EFFECT_PRINT:
        return print(replayer, operands[0], replayer->data.bytes, size);
    case EFFECT_UNKNOWN_CALL:
        kernel_count_unknown_call(replayer->kernel, operands[0]);
        return true;
    case EFFECT_RETURN:
    case EFFECT_NO_RETURN:
    case EFFECT_TASK_ENDS:
        return apply_to_task(effect, task_find(replayer->kernel, (int)operands[0]),
                             (int64_t)operands[1]);
    default:
        return replayer->selected && apply_to_space(replayer, effect, operands, size);
    }
}

static bool take_status(struct replayer *replayer, size_t size)
{
    struct kernel *kernel = replayer->kernel;
    const struct run_status *status = &replayer->data.status;
    if (size != sizeof *status || MAX(status->ending, status->first_ending) > ENDED_BY_DEADLOCK)
        return size == 0;
    replayer->status = *status;
    kernel->first_end =
        (struct end){(enum ending)status->first_ending, (uint8_t)status->first_code};
    kernel->first_ended_at = status->first_ended_at;
    kernel->last_outside_signal = (uint8_t)status->last_outside_signal;
    kernel->depends_on_timing = status->depends_on_timing;
    if (kernel->end.how == STILL_RUNNING)
        kernel->end = (struct end){(enum ending)status->ending, (uint8_t)status->code};
    return true;
}

static bool apply_group(struct replayer *replayer)
{
    struct answer_from_host entry;
    bool fits = log_next(replayer->log, &entry) && entry.size == 0;
    while (fits && entry.question.call != EFFECT_RESUME) {
        if (!log_next(replayer->log, &entry) || entry.size > EFFECT_PIECE_BYTES ||
            !log_take_bytes(replayer->log, &entry, replayer->data.bytes))
            return give_up(replayer, truncated);
        fits = entry.question.call == EFFECT_RESUME
                   ? take_status(replayer, entry.size)
                   : apply(replayer, (enum effect)entry.question.call,
                           (uint64_t[]){entry.question.digest, (uint64_t)entry.result}, entry.size);
    }
    return fits || give_up(replayer, "what the kernel did there does not fit the program's state, "
                                     "or this machine's memory");
}

static bool is_due(const struct answer_from_host *stop, uint64_t instructions)
{
    return stop && stop->result == CAUSE_DUE && stop->question.instruction <= instructions;
}

static void close_file(gpointer file)
{
    close(GPOINTER_TO_INT(file));
}

struct replayer *replayer_create(struct kernel *kernel, struct log_reader *log, bool is_truncated)
{
    struct replayer *replayer = g_new0(struct replayer, 1);
    replayer->kernel = kernel;
    replayer->log = log;
    replayer->is_truncated = is_truncated;
    replayer->spaces = g_hash_table_new(NULL, NULL);
    replayer->files = g_hash_table_new_full(NULL, NULL, NULL, close_file);
    kernel->first_space->users++;
    g_hash_table_insert(replayer->spaces, GSIZE_TO_POINTER(1), kernel->first_space);
    if (apply_group(replayer) && !kernel->first_space->executable)
        give_up(replayer, "the recording holds no program");
    return replayer;
}

void replayer_destroy(struct replayer *replayer)
{
    GHashTableIter spaces;
    if (!replayer)
        return;
    g_hash_table_iter_init(&spaces, replayer->spaces);
    for (gpointer space = NULL; g_hash_table_iter_next(&spaces, NULL, &space);)
        space_release(replayer->kernel, space);
    g_hash_table_unref(replayer->spaces);
    g_hash_table_unref(replayer->files);
    g_free(replayer);
}

static void switch_to(struct replayer *replayer, struct space *space)
{
    struct kernel *kernel = replayer->kernel;
    struct process *process = process_find(kernel, (int)replayer->status.process);
    if (process && process->space != space)
        process_destroy(g_steal_pointer(&process));
    if (!process) {
        space->users++;
        process = process_create(kernel, space);
        process->id = (int)replayer->status.process;
    }
    struct task *task = task_find(kernel, (int)replayer->status.task);
    task =
        task && task->process == process ? task : task_create(process, (int)replayer->status.task);
    if (kernel->current)
        task_yield(kernel->current);
    task_unqueue(task);
    kernel->current = space->loaded = task;
    kernel_make_resident(kernel, space);
}

struct space *replayer_next(struct replayer *replayer)
{
    struct kernel *kernel = replayer->kernel;
    const struct host *host = &kernel->host;
    if (host->signal != 0 && kernel->end.how == STILL_RUNNING)
        kernel->end = (struct end){ENDED_BY_INTERRUPT, host->signal};
    while (!host->failure && is_due(log_peek(replayer->log), kernel->instructions))
        apply_group(replayer);
    if (kernel->end.how != STILL_RUNNING || host->failure)
        return NULL;
    const struct answer_from_host *stop = log_peek(replayer->log);
    const struct task *task = kernel->current;
    struct space *space = space_numbered(replayer, replayer->status.space);
    if (!stop && replayer->is_truncated)
        give_up(replayer, truncated);
    else if (!space || replayer->status.due <= kernel->instructions ||
             (stop && stop->question.instruction < kernel->instructions))
        give_up(replayer, "it diverged from the recording, which has the kernel act before");
    else if (!task || task->id != (int)replayer->status.task || task->process->space != space ||
             kernel->resident != space)
        switch_to(replayer, space);
    return host->failure || kernel->end.how != STILL_RUNNING ? NULL : space;
}

uint64_t replayer_horizon(const struct replayer *replayer)
{
    const struct answer_from_host *stop = log_peek(replayer->log);
    const uint64_t due =
        !stop ? replayer->status.due
              : MIN(replayer->status.due, MIN(stop->question.instruction, NEVER - OVERRUN) +
                                              (stop->result == CAUSE_DUE ? 0 : OVERRUN));
    return due == NEVER ? NEVER : due - replayer->kernel->instructions;
}

bool replayer_call_is_output(const struct replayer *replayer)
{
    const struct answer_from_host *stop = log_peek(replayer->log);
    return stop && stop->result == CAUSE_OUTPUT;
}

bool replayer_stop(struct replayer *replayer, const struct instruction *instruction, bool faults)
{
    struct kernel *kernel = replayer->kernel;
    const struct answer_from_host *stop = log_peek(replayer->log);
    if (!faults && instruction->mnemonic == ZYDIS_MNEMONIC_SYSCALL) {
        task_take_call(kernel->current);
        kernel->current->in_call = true;
    }
    if (!stop || stop->result == CAUSE_DUE || (stop->result == CAUSE_FAULT) != faults ||
        stop->question.instruction != kernel->instructions)
        return give_up(replayer, "it diverged from the recording, which has no stop there");
    if (stop->question.digest != registers_digest(task_registers(kernel->current)))
        return give_up(replayer, "it diverged from the recording, which has other registers");
    return apply_group(replayer) && replayer->status.task_has_exited;
}
