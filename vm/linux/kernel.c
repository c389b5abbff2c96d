/* vm/linux/kernel.c - creates the kernel and its first process, and is the way in: each entry is
 * recorded, or left to the replayer. */
#include "vm/linux/dates.h"
#include "vm/linux/outgoing.h"
#include "vm/linux/recorder.h"
#include "vm/linux/released.h"
#include "vm/linux/replayer.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

static void close_directory(gpointer directory)
{
    close(GPOINTER_TO_INT(directory));
}

struct kernel *kernel_create(struct kernel_options options)
{
    struct kernel *kernel = g_new0(struct kernel, 1);
    const guint32 seed[] = {(guint32)options.seed, (guint32)(options.seed >> 32)};
    struct stat proc = {0};
    kernel->options = options;
    kernel->random = g_rand_new_with_seed_array(seed, G_N_ELEMENTS(seed));
    kernel->inodes = g_hash_table_new_full(file_id_hash, file_id_equal, g_free, NULL);
    kernel->devices = g_hash_table_new(NULL, NULL);
    kernel->claimed_directories =
        g_hash_table_new_full(file_id_hash, file_id_equal, g_free, close_directory);
    kernel->own_fifos = g_hash_table_new(NULL, NULL);
    kernel->unknown_syscalls = g_hash_table_new(NULL, NULL);
    kernel->processes = g_ptr_array_new();
    kernel->timers = g_ptr_array_new_with_free_func(g_free);
    kernel->deadlines = g_sequence_new(NULL);
    kernel->last_id = GUEST_PID - 1;
    kernel->alarm_at = kernel->signal_at = NEVER;
    kernel->host = (struct host){.instructions = &kernel->instructions,
                                 .replay = options.released ? options.replay : NULL,
                                 .unlisted = options.unlisted,
                                 .inputs = options.hashes_inputs ? XXH3_createState() : NULL};
    if (kernel->host.inputs)
        XXH3_128bits_reset(kernel->host.inputs);
    kernel->user = geteuid();
    kernel->group = getegid();
    kernel->stopping_signals = STOPPING_SIGNALS;
    if (options.released)
        released_begin(kernel);
    HOST(kernel, newfstatat, WORD(AT_FDCWD), WORD("/proc"), WORD(&proc), 0);
    kernel->proc_device = proc.st_dev;
    HOST(kernel, clock_gettime, CLOCK_REALTIME, WORD(&kernel->host.start));
    kernel->host_uptime_at_start = kernel_nanoseconds(kernel);
    kernel->depends_on_timing = options.host_clock;
    kernel->dates = options.host_clock || options.replay ? NULL : dates_create(kernel);
    return kernel;
}

void kernel_destroy(struct kernel *kernel)
{
    recorder_destroy(g_steal_pointer(&kernel->recorder));
    replayer_destroy(kernel->replayer);
    while (kernel->processes->len > 0)
        process_destroy(kernel->processes->pdata[kernel->processes->len - 1]);
    if (kernel->first_space)
        space_release(kernel, kernel->first_space);
    host_close(&kernel->host);
    g_rand_free(kernel->random);
    g_ptr_array_unref(kernel->processes);
    g_ptr_array_unref(kernel->timers);
    g_sequence_free(kernel->deadlines);
    dates_destroy(kernel->dates);
    g_hash_table_unref(kernel->inodes);
    g_hash_table_unref(kernel->devices);
    g_hash_table_unref(kernel->claimed_directories);
    g_hash_table_unref(kernel->own_fifos);
    g_hash_table_unref(kernel->unknown_syscalls);
    g_free(kernel);
}

void kernel_random_bytes(struct kernel *kernel, void *bytes, size_t size)
{
    for (size_t done = 0; done < size; done += sizeof(guint32)) {
        guint32 word = g_rand_int(kernel->random);
        memcpy((uint8_t *)bytes + done, &word, MIN(sizeof word, size - done));
    }
}

bool kernel_open(struct kernel *kernel, GError **error)
{
    struct memory *memory = memory_create(kernel->options.at_own_addresses, error);
    if (memory)
        kernel->resident = kernel->first_space =
            space_create(memory, symbols_create(kernel->options.symbols));
    return memory != NULL;
}

bool kernel_start(struct kernel *kernel, const char *path, char *const *arguments,
                  char *const *environment, GError **error)
{
    kernel->first_space->users++;
    struct process *process = process_create(kernel, kernel->first_space);
    struct task *task = task_create(process, process->id);
    process->group = process->session = process->id;
    process->space->loaded = task;
    process_set_default_limits(process);
    descriptors_open(process);
    recorder_enter(kernel->recorder, CAUSE_DUE);
    const bool started = task_start_program(task, path, arguments, environment, error);
    recorder_leave(kernel->recorder);
    return started;
}

void kernel_input_hash(const struct kernel *kernel, char hex[STATE_HASH_DIGITS + 1])
{
    g_strlcpy(hex, kernel->recorded_input_hash, STATE_HASH_DIGITS + 1);
    if (kernel->host.inputs && !kernel->replayer)
        hash_to_text(XXH3_128bits_digest(kernel->host.inputs), hex);
}

void kernel_say(struct kernel *kernel, const char *message)
{
    g_autofree char *line = g_strconcat("ascvm: ", message, "\n", NULL);
    (void)fputs(line, stderr);
    recorder_note_output(kernel->recorder, STDERR_FILENO, (const uint8_t *)line, strlen(line));
}

struct space *kernel_next(struct kernel *kernel)
{
    if (kernel->replayer)
        return replayer_next(kernel->replayer);
    recorder_enter(kernel->recorder, CAUSE_DUE);
    struct space *space = schedule_next(kernel);
    recorder_leave(kernel->recorder);
    return space;
}

uint64_t kernel_horizon(const struct kernel *kernel)
{
    return kernel->replayer ? replayer_horizon(kernel->replayer) : schedule_horizon(kernel);
}

void kernel_run_system_instruction(struct kernel *kernel, const struct instruction *instruction)
{
    if (kernel->replayer) {
        replayer_stop(kernel->replayer, instruction, false);
        return;
    }
    if (kernel->recorder)
        recorder_enter(kernel->recorder,
                       kernel_call_is_output(kernel) ? CAUSE_OUTPUT : CAUSE_SYSTEM);
    task_run_system_instruction(kernel->current, instruction);
    recorder_leave(kernel->recorder);
}

bool kernel_fault(struct kernel *kernel, const struct instruction *instruction, struct fault fault)
{
    if (kernel->replayer)
        return replayer_stop(kernel->replayer, instruction, true);
    recorder_enter(kernel->recorder, CAUSE_FAULT);
    task_fault(kernel->current, instruction, fault);
    recorder_leave(kernel->recorder);
    return kernel->current->has_exited;
}

void kernel_count(struct kernel *kernel, struct space *space, uint64_t instructions)
{
    kernel->instructions += instructions;
    space->instructions += instructions;
    if (kernel->current) {
        kernel->current->instructions += instructions;
        kernel->current->process->instructions += instructions;
    }
}
