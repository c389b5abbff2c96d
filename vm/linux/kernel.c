/* vm/linux/kernel.c - creates the kernel and starts its process. */
#include "vm/linux/calls.h"

#include "loader/stack.h"
#include "state/failure.h"
#include "vm/engine/cpu_model.h"
#include "vm/linux/descriptors.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define PROGRAM_BASE UINT64_C(0x400000)
#define INTERPRETER_ROOM MIB(16)

struct kernel *kernel_create(struct kernel_options options)
{
    struct kernel *kernel = g_new0(struct kernel, 1);
    const guint32 seed[] = {(guint32)options.seed, (guint32)(options.seed >> 32)};
    kernel->options = options;
    kernel->random = g_rand_new_with_seed_array(seed, G_N_ELEMENTS(seed));
    kernel->inodes =
        g_hash_table_new_full(g_bytes_hash, g_bytes_equal, (GDestroyNotify)g_bytes_unref, NULL);
    kernel->unknown_syscalls = g_hash_table_new(NULL, NULL);
    kernel->host = (struct host){.instructions = &kernel->instructions,
                                 .recording = options.recording,
                                 .replay = options.replay,
                                 .inputs = options.hashes_inputs ? XXH3_createState() : NULL};
    if (kernel->host.inputs)
        XXH3_128bits_reset(kernel->host.inputs);
    kernel->host_owners[0] = (uint32_t)HOST(kernel, geteuid, 0);
    kernel->host_owners[1] = (uint32_t)HOST(kernel, getegid, 0);
    HOST(kernel, clock_gettime, CLOCK_REALTIME_COARSE, WORD(&kernel->host_start));
    return kernel;
}

void kernel_destroy(struct kernel *kernel)
{
    host_close(&kernel->host);
    g_rand_free(kernel->random);
    g_hash_table_unref(kernel->inodes);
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

static GBytes *read_open_program(struct kernel *kernel, const char *path, int64_t file,
                                 GError **error)
{
    struct stat status = {0};
    int64_t failure = 0;
    HOST(kernel, fstat, WORD(file), WORD(&status));
    GBytes *contents =
        S_ISREG(status.st_mode) ? host_read_file(&kernel->host, (int)file, &failure) : NULL;
    if (!contents)
        fail(error, STATUS_CANNOT_LOAD, "cannot load %s: %s", path,
             failure != 0 ? g_strerror((int)-failure) : "it is not a regular file; name a program");
    return contents;
}

/* The caller owns the contents, and `*absolute`, which is the path without links. */
static GBytes *read_program(struct kernel *kernel, const char *path, char **absolute,
                            GError **error)
{
    char target[PATH_MAX];
    int64_t file = HOST(kernel, openat, WORD(AT_FDCWD), WORD(path),
                        O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (file < 0) {
        fail(error, file == -ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_LOAD,
             "cannot open %s: %s; check the path", path, g_strerror((int)-file));
        return NULL;
    }
    g_autofree char *link = g_strdup_printf("/proc/self/fd/%d", (int)file);
    int64_t length =
        HOST(kernel, readlinkat, WORD(AT_FDCWD), WORD(link), WORD(target), sizeof target);
    GBytes *contents = read_open_program(kernel, path, file, error);
    *absolute = length > 0 ? g_strndup(target, (gsize)length) : g_strdup(path);
    HOST(kernel, close, WORD(file));
    return contents;
}

static bool load_image(struct process *process, const char *path, guest_addr base,
                       struct elf_image *image, GError **error)
{
    g_autofree char *absolute = NULL;
    g_autoptr(GBytes) contents = read_program(process->kernel, path, &absolute, error);
    if (!contents || !elf_load(process->memory, path, contents, base,
                               process->kernel->options.memory_limit, image, error))
        return false;
    if (HOST(process->kernel, access, WORD(path), X_OK) != 0)
        return fail(error, STATUS_CANNOT_LOAD,
                    "cannot load %s: it is not executable; try `chmod +x`", path);
    symbols_add_mapping(process->symbols, absolute, image->extent, 0);
    if (!process->executable) {
        process->executable = g_steal_pointer(&absolute);
        hash_to_text(XXH3_128bits(g_bytes_get_data(contents, NULL), g_bytes_get_size(contents)),
                     process->hash);
    }
    return true;
}

static bool load_interpreter(struct process *process, const char *program, const char *path,
                             struct elf_image *image, GError **error)
{
    g_autoptr(GError) cause = NULL;
    if (load_image(process, path, process_find_room(process, INTERPRETER_ROOM, true), image,
                   &cause))
        return true;
    return fail(error, cause->code == STATUS_LIMIT ? STATUS_LIMIT : STATUS_CANNOT_LOAD,
                "%s needs its interpreter: %s", program, cause->message);
}

static bool load_program(struct task *task, const char *path, char *const *environment,
                         GError **error)
{
    struct process *process = task->process;
    struct elf_image program = {0};
    struct elf_image interpreter = {0};
    bool loaded = load_image(process, path, PROGRAM_BASE, &program, error) &&
                  (!program.interpreter ||
                   load_interpreter(process, path, program.interpreter, &interpreter, error));
    task->state.registers.rip = program.interpreter ? interpreter.entry : program.entry;
    process->entry = program.entry;
    process->interpreter = interpreter.extent;
    g_free(program.interpreter);
    g_free(interpreter.interpreter);
    if (!loaded)
        return false;

    process_place_heap(process, program.extent.end);
    process->stack = (struct range){STACK_TOP, STACK_TOP};
    if (!process_grow_stack(process, process->limits[RLIMIT_STACK][0],
                            PAGE_WRITE | (program.executable_stack ? PAGE_EXECUTE : 0)))
        return fail(error, STATUS_CANNOT_LOAD, "%s leaves no room for a stack; link it lower",
                    path);

    struct start_data start = {
        .path = path,
        .arguments = process->arguments,
        .environment = environment,
        .program = &program,
        .interpreter_base = interpreter.bias,
        .user_id = GUEST_USER,
        .hardware_capabilities = cpu_model_cpuid(CPU_X86_64_V2, 1, 0).edx,
    };
    kernel_random_bytes(process->kernel, start.random, sizeof start.random);
    task->state.registers.gpr[RSP] = STACK_TOP - ARGUMENT_AREA_BYTES;
    return stack_build(process->memory, task->state.registers.gpr[RSP], &start, error);
}

struct task *task_start(struct kernel *kernel, struct memory *memory, const char *path,
                        char *const *arguments, char *const *environment, GError **error)
{
    struct task *task = g_new0(struct task, 1);
    struct process *process = g_new0(struct process, 1);
    g_autofree char *name = g_path_get_basename(path);

    process->kernel = kernel;
    process->memory = memory;
    process->symbols = symbols_create(kernel->options.symbols);
    process->arguments = g_strdupv((char **)arguments);
    process_set_default_limits(process);
    descriptors_open(process);
    task->process = process;
    task->state.memory = memory;
    registers_reset(&task->state.registers);
    g_strlcpy(task->name, name, sizeof task->name);
    if (load_program(task, path, environment, error))
        return task;
    task_destroy(task);
    return NULL;
}

void task_destroy(struct task *task)
{
    struct process *process = task->process;
    descriptors_close(process);
    symbols_destroy(process->symbols);
    g_free(process->executable);
    g_strfreev(process->arguments);
    g_free(process);
    g_free(task);
}
