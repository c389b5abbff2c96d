/* vm/linux/programs.c - puts a program into a process: the first, or one that calls execve. */
#include "loader/stack.h"
#include "state/failure.h"
#include "vm/engine/cpu_model.h"
#include "vm/linux/descriptors.h"
#include "vm/linux/recorder.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define PROGRAM_BASE UINT64_C(0x400000)
#define INTERPRETER_ROOM MIB(16)
#define LONGEST_ARGUMENT KIB(128)
enum { MAX_SCRIPT_DEPTH = 4, LONGEST_SCRIPT_LINE = 256 };

struct file {
    char *path;
    char *absolute;
    GBytes *contents;
};

/* All that can be checked before the old program is given up. */
struct program {
    struct kernel *kernel;
    const char *name; /* as it was asked for */
    char **arguments;
    struct file main, interpreter;
    int failure; /* an errno */
};

static void clear_file(struct file *file)
{
    g_free(file->path);
    g_free(file->absolute);
    g_bytes_unref(file->contents);
    *file = (struct file){0};
}

static void clear_program(struct program *program)
{
    g_strfreev(program->arguments);
    clear_file(&program->main);
    clear_file(&program->interpreter);
}

static bool read_file(struct program *program, const char *path, struct file *file, GError **error)
{
    struct kernel *kernel = program->kernel;
    char target[PATH_MAX];
    struct stat status = {0};
    int64_t failure = 0;
    int64_t host = HOST(kernel, openat, WORD(AT_FDCWD), WORD(path),
                        O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    program->failure = host < 0 ? (int)-host : EACCES;
    if (host < 0)
        return fail(error, host == -ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_LOAD,
                    "cannot open %s: %s; check the path", path, g_strerror((int)-host));

    g_autofree char *link = host_descriptor_path((int)host, "");
    int64_t length =
        HOST(kernel, readlinkat, WORD(AT_FDCWD), WORD(link), WORD(target), sizeof target);
    HOST(kernel, fstat, WORD(host), WORD(&status));
    *file = (struct file){
        g_strdup(path), length > 0 ? g_strndup(target, (gsize)length) : g_strdup(path),
        S_ISREG(status.st_mode) ? host_read_file(&kernel->host, (int)host, &failure) : NULL};
    HOST(kernel, close, WORD(host));
    if (!file->contents)
        fail(error, STATUS_CANNOT_LOAD, "cannot load %s: %s", path,
             failure != 0 ? g_strerror((int)-failure) : "it is not a regular file; name a program");
    return file->contents != NULL;
}

GBytes *kernel_read_program(struct kernel *kernel, const char *path, char **absolute,
                            GError **error)
{
    struct program program = {.kernel = kernel};
    read_file(&program, path, &program.main, error);
    g_free(program.main.path);
    *absolute = program.main.absolute;
    return program.main.contents;
}

static bool read_executable(struct program *program, const char *path, struct file *file,
                            GError **error)
{
    if (!read_file(program, path, file, error))
        return false;
    if (HOST(program->kernel, access, WORD(path), X_OK) != 0)
        return fail(error, STATUS_CANNOT_LOAD,
                    "cannot load %s: it is not executable; try `chmod +x`", path);
    program->failure = ENOEXEC;
    return true;
}

/* The interpreter and its one argument, or NULL if the file is no script. */
static char **script_line(const struct file *file)
{
    gsize size = 0;
    const char *text = g_bytes_get_data(file->contents, &size);
    if (size < 2 || memcmp(text, "#!", 2) != 0)
        return NULL;
    g_autofree char *line = g_strndup(text + 2, MIN(size, LONGEST_SCRIPT_LINE) - 2);
    line[strcspn(line, "\n")] = '\0';
    for (size_t end = strlen(line); end > 0 && strchr(" \t", line[end - 1]);)
        line[--end] = '\0';
    char **words = g_strsplit_set(line + strspn(line, " \t"), " \t", 2);
    if (words[0] && words[1])
        g_strchug(words[1]);
    return words;
}

static bool needs_interpreter(const char *path, const GError *cause, GError **error)
{
    return fail(error, cause->code == STATUS_LIMIT ? STATUS_LIMIT : STATUS_CANNOT_LOAD,
                "%s needs its interpreter: %s", path, cause->message);
}

static bool open_program(struct program *program, const char *path, unsigned depth, GError **error);

static bool open_script(struct program *program, char **words, unsigned depth, GError **error)
{
    g_autofree char *path = g_steal_pointer(&program->main.path);
    g_autoptr(GStrvBuilder) arguments = g_strv_builder_new();
    g_autoptr(GError) cause = NULL;
    clear_file(&program->main);
    program->failure = words[0] ? ELOOP : ENOEXEC;
    if (!words[0] || depth == MAX_SCRIPT_DEPTH)
        return fail(error, STATUS_CANNOT_LOAD, "cannot load %s: its #! line leads to no program",
                    path);
    g_strv_builder_addv(arguments, (const char **)words);
    g_strv_builder_add(arguments, depth == 0 ? program->name : path);
    g_strv_builder_addv(arguments,
                        (const char **)program->arguments + (program->arguments[0] != NULL));
    g_strfreev(program->arguments);
    program->arguments = g_strv_builder_end(arguments);
    if (open_program(program, words[0], depth + 1, &cause))
        return true;
    /* Linux takes the carriage return as part of the name, and so would the script's shell. */
    if (g_str_has_suffix(words[0], "\r"))
        return fail(error, STATUS_CANNOT_LOAD,
                    "cannot load %s: the script has Windows line ends; save it with Unix ones",
                    path);
    return needs_interpreter(path, cause, error);
}

static bool open_program(struct program *program, const char *path, unsigned depth, GError **error)
{
    g_autofree char *interpreter = NULL;
    g_autofree char *its_own = NULL;
    g_autoptr(GError) cause = NULL;
    if (!read_executable(program, path, &program->main, error))
        return false;
    g_auto(GStrv) words = script_line(&program->main);
    if (words)
        return open_script(program, words, depth, error);
    if (!elf_inspect(path, program->main.contents, &interpreter, error))
        return false;
    return !interpreter ||
           (read_executable(program, interpreter, &program->interpreter, &cause) &&
            elf_inspect(interpreter, program->interpreter.contents, &its_own, &cause)) ||
           needs_interpreter(path, cause, error);
}

static bool load_file(struct process *process, const struct file *file, guest_addr base,
                      struct elf_image *image, GError **error)
{
    if (!elf_load(process->memory, file->path, file->contents, base,
                  process->kernel->options.memory_limit, image, error))
        return false;
    symbols_add_mapping(process->space->symbols, file->absolute, image->extent, 0);
    return true;
}

static void describe_program(struct task *task, const struct program *program,
                             char *const *environment)
{
    struct space *space = task->process->space;
    g_autofree char *name = g_path_get_basename(program->name);
    GBytes *contents = program->main.contents;
    g_free(space->executable);
    g_strfreev(space->arguments);
    g_strfreev(space->environment);
    space->executable = g_strdup(program->main.absolute);
    space->arguments = g_strdupv(program->arguments);
    space->environment = g_strdupv((char **)environment);
    space->has_foreseen_dates = false;
    hash_to_text(XXH3_128bits(g_bytes_get_data(contents, NULL), g_bytes_get_size(contents)),
                 space->hash);
    memset(task->name, 0, sizeof task->name);
    g_strlcpy(task->name, name, sizeof task->name);
}

/* Into an empty space. */
static bool load_program(struct task *task, const struct program *program, char *const *environment,
                         GError **error)
{
    struct process *process = task->process;
    struct space *space = process->space;
    struct registers *registers = task_registers(task);
    struct elf_image main = {0};
    struct elf_image interpreter = {0};
    registers_reset(registers);
    describe_program(task, program, environment);
    const guest_addr base = process->kernel->options.released
                                ? PROGRAM_BASE
                                : elf_aligned_base(program->main.contents, PROGRAM_BASE);
    if (!load_file(process, &program->main, base, &main, error) ||
        (program->interpreter.path &&
         !load_file(process, &program->interpreter,
                    process_find_room(process, INTERPRETER_ROOM, true), &interpreter, error)))
        return false;
    registers->rip = program->interpreter.path ? interpreter.entry : main.entry;
    registers->gpr[RSP] = STACK_TOP - ARGUMENT_AREA_BYTES;
    space->entry = main.entry;
    space->interpreter = interpreter.extent;
    space->stack = (struct range){STACK_TOP, STACK_TOP};
    process_place_heap(process, main.extent.end);
    if (!process_grow_stack(process, process->limits[RLIMIT_STACK][0],
                            PAGE_WRITE | (main.executable_stack ? PAGE_EXECUTE : 0)))
        return fail(error, STATUS_CANNOT_LOAD, "%s leaves no room for a stack; link it lower",
                    program->name);

    struct start_data start = {
        .path = program->name,
        .arguments = program->arguments,
        .environment = environment,
        .program = &main,
        .interpreter_base = interpreter.bias,
        .user_id = process->kernel->user,
        .group_id = process->kernel->group,
        .hardware_capabilities = cpu_model_cpuid(CPU_X86_64_V2, 1, 0).edx,
    };
    kernel_random_bytes(process->kernel, start.random, sizeof start.random);
    recorder_note_program(process->kernel->recorder, space);
    if (!stack_build(process->memory, registers->gpr[RSP], &start, error))
        return false;
    const guest_addr first_argument = registers->gpr[RSP] + sizeof(uint64_t);
    space->argument_text = process->kernel->options.released
                               ? 0
                               : state_value(&space->state, first_argument, sizeof(guest_addr));
    return true;
}

bool task_start_program(struct task *task, const char *path, char *const *arguments,
                        char *const *environment, GError **error)
{
    struct program program = {
        .kernel = task->process->kernel, .name = path, .arguments = g_strdupv((char **)arguments)};
    bool started =
        open_program(&program, path, 0, error) && load_program(task, &program, environment, error);
    clear_program(&program);
    return started;
}

/* `*room` is what is left of the argument area, of which each string takes a pointer too. */
static int64_t copy_in_list(const struct call *call, guest_addr address, char ***list,
                            int64_t *room)
{
    g_autoptr(GStrvBuilder) strings = g_strv_builder_new();
    g_autofree char *text = g_malloc(LONGEST_ARGUMENT);
    for (guest_addr string = 0; address != 0; address += sizeof string) {
        if (copy_in(call, address, &string, sizeof string) < 0)
            return -EFAULT;
        if (string == 0)
            break;
        int64_t length = copy_in_string(call, string, text, LONGEST_ARGUMENT);
        if (length < 0 || (*room -= length + 1 + (int64_t)sizeof string) < 0)
            return length == -EFAULT ? -EFAULT : -E2BIG;
        g_strv_builder_add(strings, text);
    }
    *list = g_strv_builder_end(strings);
    return 0;
}

/* The child of a vfork leaves its parent's space. Any other keeps its own, so a trace can go on. */
static bool empty_space(struct task *task)
{
    struct process *process = task->process;
    struct kernel *kernel = process->kernel;
    if (!process->holds_parent || !process->parent || process->parent->space != process->space) {
        space_end_program(kernel, process->space, false);
        memory_unmap(process->memory, (struct range){0, GUEST_LIMIT});
        return true;
    }
    struct space *space = space_create_empty(kernel);
    if (!space)
        return false;
    recorder_note_space(kernel->recorder, space, NULL);
    process->space->loaded = NULL;
    space_release(kernel, process->space);
    process->space = space;
    process->memory = space->state.memory;
    space->loaded = task;
    kernel_make_resident(kernel, process->space);
    return true;
}

static int64_t replace_program(struct task *task, const struct program *program,
                               char *const *environment)
{
    struct process *process = task->process;
    for (guint i = 0; i < process->tasks->len; i++)
        task_abandon_mutexes(process->tasks->pdata[i]);
    if (!empty_space(task))
        return -ENOMEM;
    process_end_other_tasks(task);
    process_release_parent(process);
    process_drop_timers(process, false);
    descriptors_close(process, true);
    for (struct signal_action *action = process->actions; action < process->actions + SIGNAL_COUNT;
         action++)
        *action = (struct signal_action){.handler = action->handler == HANDLER_IGNORE};
    task->id = process->id;
    task->clears_at_exit = 0;
    task->signal_stack = (stack_t){0};
    if (!load_program(task, program, environment, NULL))
        process_end(process, (struct end){ENDED_BY_SIGNAL, SIGSEGV});
    kernel_check_memory(process->kernel);
    return 0;
}

int64_t sys_execve(struct call *call)
{
    const size_t index = call->number == SYS_execveat;
    struct program program = {.kernel = call->kernel};
    g_auto(GStrv) environment = NULL;
    int64_t room = ARGUMENT_AREA_BYTES / 2 - KIB(16);
    struct path path;
    int64_t result = path_argument(call, index, &path);
    if (result < 0)
        return result;
    g_autofree char *rest = g_strconcat(*path.text ? "/" : "", path.text, NULL);
    g_autofree char *on_host = path.directory == AT_FDCWD
                                   ? g_strdup(path.text)
                                   : host_descriptor_path(path.directory, rest);
    /* The program, or a script's interpreter, is told the path with the guest's own numbers. */
    copy_in_string(call, call->argument[index], path.text, sizeof path.text);
    g_autofree char *name = path.directory == AT_FDCWD
                                ? g_strdup(path.text)
                                : g_strdup_printf("/dev/fd/%d%s", (int)call->argument[0], rest);
    program.name = name;
    if ((result = copy_in_list(call, call->argument[index + 1], &program.arguments, &room)) == 0 &&
        (result = copy_in_list(call, call->argument[index + 2], &environment, &room)) == 0) {
        g_autoptr(GError) unused = NULL;
        result = open_program(&program, on_host, 0, &unused)
                     ? replace_program(call->task, &program, environment)
                     : -program.failure;
    }
    clear_program(&program);
    return result;
}
