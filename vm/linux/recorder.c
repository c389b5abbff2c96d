#include "vm/linux/recorder.h"

#include "vm/linux/descriptors.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

struct recorded_space {
    struct memory_observer observer;
    const struct memory_observer *tracer; /* the one that this stands in front of; or NULL */
    struct recorder *recorder;
    struct space *space;
    uint64_t number;
    struct registers registers; /* as a replay has them */
    bool is_moving;
};

struct shared_file {
    struct file_id id;
    uint64_t number;
    int host;
    uint64_t size;
    uint64_t mapped_end; /* no mapping reaches further */
};

/* Its bytes are known only once the kernel has written them. */
struct access {
    struct recorded_space *owner;
    struct range range;
    uint64_t written;
    bool writing;
};

struct recorder {
    struct kernel *kernel;
    struct log_writer *log;
    GPtrArray *spaces;
    struct recorded_space *running, *selected;
    GHashTable *files; /* of shared_files, by id */
    uint64_t space_count, file_count;
    GArray *accesses;
    enum cause cause;
    bool group_is_open;
    struct run_status status;
    uint8_t piece[EFFECT_PIECE_BYTES];
};

/* A group for which nothing happens is left out. */
static void put(struct recorder *recorder, enum effect effect, uint64_t first, uint64_t second,
                const void *bytes, size_t size)
{
    const uint64_t now = recorder->kernel->instructions;
    if (!recorder->group_is_open && effect != EFFECT_STOP)
        put(recorder, EFFECT_STOP, 0, CAUSE_DUE, NULL, 0);
    recorder->group_is_open = effect != EFFECT_RESUME;
    log_put(recorder->log, (struct question_to_host){now, effect, first}, (int64_t)second, bytes,
            size);
}

static void select_space(struct recorded_space *owner)
{
    if (owner->recorder->selected != owner)
        put(owner->recorder, EFFECT_SELECT, owner->number, 0, NULL, 0);
    owner->recorder->selected = owner;
}

static void put_write(const struct access *access)
{
    const struct memory *memory = access->owner->space->state.memory;
    for (struct range rest = access->range; rest.start < rest.end;) {
        const uint64_t left = access->range.start + access->written - rest.start;
        const guest_addr end =
            left > EFFECT_PIECE_BYTES ? rest.start + EFFECT_PIECE_BYTES : rest.end;
        put(access->owner->recorder, EFFECT_WRITE, rest.start, end, memory_host(memory, rest.start),
            MIN(left, EFFECT_PIECE_BYTES));
        rest.start = end;
    }
}

static void put_accesses(struct recorder *recorder)
{
    for (guint i = 0; i < recorder->accesses->len; i++) {
        const struct access *access = &g_array_index(recorder->accesses, struct access, i);
        select_space(access->owner);
        if (access->writing)
            put_write(access);
        else
            put(recorder, EFFECT_READ, access->range.start, access->range.end, NULL, 0);
    }
    g_array_set_size(recorder->accesses, 0);
}

static void put_about(struct recorded_space *owner, enum effect effect, struct range range,
                      const void *bytes, size_t size)
{
    put_accesses(owner->recorder);
    select_space(owner);
    put(owner->recorder, effect, range.start, range.end, bytes, size);
}

static void was_read(void *context, guest_addr line, uint64_t mask)
{
    const struct memory_observer *tracer = ((struct recorded_space *)context)->tracer;
    tracer->was_read(tracer->context, line, mask);
}

static void will_write(void *context, guest_addr line, uint64_t mask)
{
    const struct memory_observer *tracer = ((struct recorded_space *)context)->tracer;
    tracer->will_write(tracer->context, line, mask);
}

static void will_access(void *context, struct range range, bool writing)
{
    struct recorded_space *owner = context;
    const struct access access = {owner, range, range_size(range), writing};
    g_array_append_val(owner->recorder->accesses, access);
}

static void will_remap(void *context, enum remapping how, struct range range, unsigned flags)
{
    static const enum effect effects[] = {
        [REMAP_PROTECT] = EFFECT_PROTECT, [REMAP_UNMAP] = EFFECT_UNMAP, [REMAP_ZERO] = EFFECT_ZERO};
    struct recorded_space *owner = context;
    const bool begins_sharing =
        (flags & ~memory_page_flags(owner->space->state.memory, range.start)) & PAGE_SHARED;
    if (!owner->is_moving && !begins_sharing)
        put_about(owner, effects[how], range, &(uint64_t){flags},
                  how == REMAP_PROTECT ? sizeof(uint64_t) : 0);
    if (owner->tracer)
        owner->tracer->will_remap(owner->tracer->context, how, range, flags);
}

static void will_move(void *context, struct range from, guest_addr to)
{
    struct recorded_space *owner = context;
    put_about(owner, EFFECT_MOVE, from, &to, sizeof to);
    owner->is_moving = true;
}

static void was_filled(void *context, struct range range)
{
    struct recorded_space *owner = context;
    uint8_t *piece = owner->recorder->piece;
    for (guest_addr at = range.start; !owner->is_moving && at < range.end;
         at += EFFECT_PIECE_BYTES) {
        const size_t size = MIN(range.end - at, EFFECT_PIECE_BYTES);
        memory_peek(owner->space->state.memory, at, piece, size);
        put_about(owner, EFFECT_FILL, (struct range){at, 0}, piece, size);
    }
    owner->is_moving = false;
    if (owner->tracer)
        owner->tracer->was_filled(owner->tracer->context, range);
}

static void put_file(struct recorder *recorder, struct shared_file *file, struct range range)
{
    struct stat status = {0};
    put_accesses(recorder);
    fstat(file->host, &status);
    if ((uint64_t)status.st_size != file->size)
        put(recorder, EFFECT_FILE_SIZE, file->number, (uint64_t)status.st_size, NULL, 0);
    /* A replay's file is still zero there. */
    const uint64_t fresh = file->size == UINT64_MAX ? 0 : file->size;
    file->size = (uint64_t)status.st_size;
    for (uint64_t at = range.start; at < MIN(range.end, file->size); at += EFFECT_PIECE_BYTES) {
        if (at >= fresh)
            at = MAX(at, (uint64_t)lseek(file->host, (off_t)at, SEEK_DATA));
        const ssize_t size = at >= range.end
                                 ? 0
                                 : pread(file->host, recorder->piece,
                                         MIN(range.end - at, EFFECT_PIECE_BYTES), (off_t)at);
        if (size <= 0)
            break;
        put(recorder, EFFECT_FILE_BYTES, file->number, at, recorder->piece, (size_t)size);
    }
}

static bool is_guest_descriptor(const struct kernel *kernel, int host)
{
    const GPtrArray *descriptors = kernel->current->process->descriptors;
    for (guint i = 0; i < descriptors->len; i++)
        if (descriptors->pdata[i] && ((struct descriptor *)descriptors->pdata[i])->host == host)
            return true;
    return false;
}

static void was_shared(void *context, struct range range, int host, uint64_t offset)
{
    struct recorded_space *owner = context;
    struct recorder *recorder = owner->recorder;
    struct stat status = {0};
    fstat(host, &status);
    const struct file_id id = file_id_of(&status);
    struct shared_file *file = g_hash_table_lookup(recorder->files, &id);
    const bool only_backs_memory =
        !file && status.st_nlink == 0 && !is_guest_descriptor(recorder->kernel, host);
    if (!file) {
        /* A duplicate would keep the guest's locks alive. */
        g_autofree char *link = host_descriptor_path(host, "");
        const int own = open(link, O_RDONLY | O_CLOEXEC);
        const struct shared_file added = {id, ++recorder->file_count,
                                          own >= 0 ? own : fcntl(host, F_DUPFD_CLOEXEC, 3),
                                          UINT64_MAX, 0};
        g_hash_table_add(recorder->files, file = g_memdup2(&added, sizeof added));
    }
    file->mapped_end = MAX(file->mapped_end, offset + range_size(range));
    put_file(recorder, file, (struct range){offset, offset + range_size(range)});
    put_about(owner, EFFECT_SHARE, range, (uint64_t[]){file->number, offset}, 2 * sizeof(uint64_t));
    if (only_backs_memory) {
        put(recorder, EFFECT_FILE_ENDS, file->number, 0, NULL, 0);
        g_hash_table_remove(recorder->files, file);
    }
}

/* The mapping may have grown, and which file it shows is not known. */
static void was_shared_again(void *context, struct range range, guest_addr original)
{
    struct recorded_space *owner = context;
    GHashTableIter files;
    g_hash_table_iter_init(&files, owner->recorder->files);
    for (gpointer next = NULL; g_hash_table_iter_next(&files, &next, NULL);) {
        struct shared_file *file = next;
        const struct range more = {file->mapped_end, file->mapped_end + range_size(range)};
        file->mapped_end = more.end;
        put_file(owner->recorder, file, more);
    }
    put_about(owner, EFFECT_SHARE_AGAIN, range, &original, sizeof original);
}

static void observe(struct recorded_space *owner)
{
    struct memory *memory = owner->space->state.memory;
    owner->tracer = memory->observer;
    owner->observer.was_read = owner->tracer && owner->tracer->was_read ? was_read : NULL;
    owner->observer.will_write = owner->tracer ? will_write : NULL;
    memory->observer = &owner->observer;
}

static struct recorded_space *add_space(struct recorder *recorder, struct space *space)
{
    struct recorded_space *owner = g_new(struct recorded_space, 1);
    *owner = (struct recorded_space){.observer = {.context = owner,
                                                  .will_remap = will_remap,
                                                  .was_filled = was_filled,
                                                  .was_shared = was_shared,
                                                  .was_shared_again = was_shared_again,
                                                  .will_move = will_move,
                                                  .will_access = will_access},
                                     .recorder = recorder,
                                     .space = space,
                                     .number = ++recorder->space_count};
    g_ptr_array_add(recorder->spaces, owner);
    return owner;
}

static struct recorded_space *find_space(const struct recorder *recorder, const struct space *space)
{
    for (guint i = 0; i < recorder->spaces->len; i++)
        if (((struct recorded_space *)recorder->spaces->pdata[i])->space == space)
            return recorder->spaces->pdata[i];
    return NULL;
}

static void close_file(gpointer file)
{
    close(((struct shared_file *)file)->host);
    g_free(file);
}

struct recorder *recorder_create(struct kernel *kernel, struct log_writer *log)
{
    struct recorder *recorder = g_new0(struct recorder, 1);
    recorder->kernel = kernel;
    recorder->log = log;
    recorder->spaces = g_ptr_array_new_with_free_func(g_free);
    recorder->files = g_hash_table_new_full(file_id_hash, file_id_equal, close_file, NULL);
    recorder->accesses = g_array_new(false, false, sizeof(struct access));
    add_space(recorder, kernel->first_space);
    return recorder;
}

void recorder_destroy(struct recorder *recorder)
{
    if (!recorder)
        return;
    g_ptr_array_unref(recorder->spaces);
    g_hash_table_unref(recorder->files);
    g_array_unref(recorder->accesses);
    g_free(recorder);
}

void recorder_enter(struct recorder *recorder, enum cause cause)
{
    if (!recorder)
        return;
    recorder->cause = cause;
    if (recorder->running)
        recorder->running->registers = recorder->running->space->state.registers;
    if (cause != CAUSE_DUE)
        put(recorder, EFFECT_STOP, registers_digest(&recorder->running->registers), cause, NULL, 0);
    for (guint i = 0; i < recorder->spaces->len; i++)
        observe(recorder->spaces->pdata[i]);
}

/* Away from a system instruction, another engine may have other values in dead flags. So there the
 * registers are recorded whole. */
static void put_registers(struct recorded_space *owner)
{
    const uint8_t *now = (const uint8_t *)&owner->space->state.registers;
    const enum cause cause = owner->recorder->cause;
    uint64_t mask[2] = {0};
    uint64_t words[REGISTER_WORDS];
    size_t count = 0;
    if (memcmp(now, &owner->registers, sizeof owner->registers) == 0)
        return;
    for (size_t i = 0, at = 0; i < REGISTER_WORDS; i++, at += sizeof *words) {
        if (cause != CAUSE_DUE && cause != CAUSE_FAULT &&
            memcmp(now + at, (const uint8_t *)&owner->registers + at, sizeof *words) == 0)
            continue;
        mask[i / 64] |= BIT(i % 64);
        memcpy(&words[count++], now + at, sizeof *words);
    }
    put_about(owner, EFFECT_REGISTERS, (struct range){mask[0], mask[1]}, words,
              count * sizeof *words);
    owner->registers = owner->space->state.registers;
}

static struct run_status current_status(struct recorder *recorder)
{
    const struct kernel *kernel = recorder->kernel;
    const struct task *task = kernel->current;
    struct run_status status = recorder->status;
    status.first_ending = kernel->first_end.how;
    status.first_code = (uint64_t)kernel->first_end.code;
    status.first_ended_at = kernel->first_ended_at;
    status.ending = kernel->end.how;
    status.code = (uint64_t)kernel->end.code;
    status.last_outside_signal = (uint64_t)kernel->last_outside_signal;
    status.depends_on_timing = kernel->depends_on_timing;
    status.task_has_exited = task && task->has_exited;
    if (recorder->cause != CAUSE_DUE || !task || kernel->end.how != STILL_RUNNING)
        return status;
    const uint64_t horizon = kernel_horizon(kernel);
    if (!recorder->running || recorder->running->space != task->process->space)
        recorder->running = find_space(recorder, task->process->space);
    status.space = recorder->running->number;
    status.process = (uint64_t)task->process->id;
    status.task = (uint64_t)task->id;
    /* A signal from outside is due only once it has been taken: it arrives at no exact count. */
    if (kernel->signal_at == NEVER || status.due <= kernel->instructions)
        status.due = horizon == NEVER ? NEVER : kernel->instructions + horizon;
    return status;
}

void recorder_leave(struct recorder *recorder)
{
    if (!recorder)
        return;
    put_accesses(recorder);
    for (guint i = 0; i < recorder->spaces->len; i++) {
        struct recorded_space *owner = recorder->spaces->pdata[i];
        put_registers(owner);
        owner->space->state.memory->observer = owner->tracer;
        owner->is_moving = false;
    }
    const struct run_status status = current_status(recorder);
    const bool has_changed = memcmp(&status, &recorder->status, sizeof status) != 0;
    if (recorder->group_is_open || has_changed)
        put(recorder, EFFECT_RESUME, 0, 0, &status, has_changed ? sizeof status : 0);
    recorder->status = status;
}

void recorder_note(struct recorder *recorder, enum effect effect, uint64_t first, uint64_t second)
{
    if (recorder)
        put(recorder, effect, first, second, NULL, 0);
}

void recorder_note_space(struct recorder *recorder, struct space *space,
                         const struct space *original)
{
    if (!recorder)
        return;
    put_accesses(recorder);
    struct recorded_space *owner = add_space(recorder, space);
    put(recorder, EFFECT_NEW_SPACE, owner->number,
        original ? find_space(recorder, original)->number : 0, NULL, 0);
    observe(owner);
}

void recorder_note_program(struct recorder *recorder, const struct space *space)
{
    if (!recorder)
        return;
    struct program_facts facts = {space->entry, space->interpreter, space->stack, {0}};
    memcpy(facts.hash, space->hash, sizeof facts.hash);
    g_autoptr(GString) bytes = g_string_new_len((const char *)&facts, sizeof facts);
    g_string_append(bytes, space->executable);
    put_about(find_space(recorder, space), EFFECT_PROGRAM, (struct range){0, 0}, bytes->str,
              bytes->len);
}

void recorder_note_program_end(struct recorder *recorder, const struct space *space, bool for_good)
{
    if (!recorder)
        return;
    struct recorded_space *owner = find_space(recorder, space);
    put_about(owner, EFFECT_PROGRAM_ENDS, (struct range){for_good, 0}, NULL, 0);
    if (!for_good)
        return;
    space->state.memory->observer = owner->tracer;
    recorder->selected = NULL;
    recorder->running = recorder->running == owner ? NULL : recorder->running;
    g_ptr_array_remove_fast(recorder->spaces, owner);
}

void recorder_note_short_write(struct recorder *recorder, uint64_t size)
{
    if (recorder && recorder->accesses->len > 0)
        g_array_index(recorder->accesses, struct access, recorder->accesses->len - 1).written =
            size;
}

/* What lies in the guest's memory is there in a replay too. */
void recorder_note_output(struct recorder *recorder, int stream, const uint8_t *bytes, size_t size)
{
    if (!recorder)
        return;
    const struct memory *memory = recorder->kernel->current->process->memory;
    const guest_addr address = (uintptr_t)bytes - (uintptr_t)memory_host(memory, 0);
    if (address < GUEST_LIMIT)
        put_about(find_space(recorder, recorder->kernel->current->process->space),
                  EFFECT_PRINT_MEMORY, (struct range){address, address + size},
                  (uint64_t[]){(uint64_t)stream, XXH3_64bits(bytes, size)}, 2 * sizeof(uint64_t));
    else
        put(recorder, EFFECT_PRINT, (uint64_t)stream, 0, bytes, size);
}

bool recorder_follows(const struct recorder *recorder, struct file_id file)
{
    return recorder && g_hash_table_contains(recorder->files, &file);
}

void recorder_note_file(struct recorder *recorder, struct file_id file, struct range changed)
{
    if (recorder_follows(recorder, file))
        put_file(recorder, g_hash_table_lookup(recorder->files, &file), changed);
}
