/* vm/linux/kernel.c - creates the kernel and its first process. */
#include "vm/linux/descriptors.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

struct kernel *kernel_create(struct kernel_options options)
{
    struct kernel *kernel = g_new0(struct kernel, 1);
    const guint32 seed[] = {(guint32)options.seed, (guint32)(options.seed >> 32)};
    struct stat proc = {0};
    kernel->options = options;
    kernel->random = g_rand_new_with_seed_array(seed, G_N_ELEMENTS(seed));
    kernel->inodes =
        g_hash_table_new_full(g_bytes_hash, g_bytes_equal, (GDestroyNotify)g_bytes_unref, NULL);
    kernel->own_fifos = g_hash_table_new(NULL, NULL);
    kernel->unknown_syscalls = g_hash_table_new(NULL, NULL);
    kernel->processes = g_ptr_array_new();
    kernel->timers = g_ptr_array_new_with_free_func(g_free);
    kernel->deadlines = g_sequence_new(NULL);
    kernel->last_id = GUEST_PID - 1;
    kernel->alarm_at = kernel->signal_at = NEVER;
    kernel->host = (struct host){.instructions = &kernel->instructions,
                                 .recording = options.recording,
                                 .replay = options.replay,
                                 .inputs = options.hashes_inputs ? XXH3_createState() : NULL};
    if (kernel->host.inputs)
        XXH3_128bits_reset(kernel->host.inputs);
    kernel->host_owners[0] = (uint32_t)HOST(kernel, geteuid, 0);
    kernel->host_owners[1] = (uint32_t)HOST(kernel, getegid, 0);
    HOST(kernel, newfstatat, WORD(AT_FDCWD), WORD("/proc"), WORD(&proc), 0);
    kernel->proc_device = proc.st_dev;
    HOST(kernel, clock_gettime, CLOCK_REALTIME, WORD(&kernel->host.start));
    kernel->host_uptime_at_start = kernel_nanoseconds(kernel);
    kernel->depends_on_timing = options.host_clock;
    return kernel;
}

void kernel_destroy(struct kernel *kernel)
{
    while (kernel->processes->len > 0)
        process_destroy(kernel->processes->pdata[kernel->processes->len - 1]);
    if (kernel->first_space)
        space_release(kernel, kernel->first_space);
    host_close(&kernel->host);
    g_rand_free(kernel->random);
    g_ptr_array_unref(kernel->processes);
    g_ptr_array_unref(kernel->timers);
    g_sequence_free(kernel->deadlines);
    g_hash_table_unref(kernel->inodes);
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
    return task_start_program(task, path, arguments, environment, error);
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
