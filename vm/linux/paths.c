/* vm/linux/paths.c - calls that name files. The guest sees the host's, except in /proc and /sys. */
#include "vm/linux/descriptors.h"
#include "vm/linux/synthetic.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/statfs.h>
#include <unistd.h>

static const char *after_prefix(const char *text, const char *prefix)
{
    return g_str_has_prefix(text, prefix) ? text + strlen(prefix) : NULL;
}

/* The descriptor that a path such as /dev/fd/3/x goes through, and the rest of it; or -1. */
static int64_t named_descriptor(const char *path, const char **rest)
{
    static const char *const streams[] = {"/dev/stdin", "/dev/stdout", "/dev/stderr"};
    *rest = "";
    for (size_t i = 0; i < G_N_ELEMENTS(streams); i++)
        if (strcmp(path, streams[i]) == 0)
            return (int64_t)i;
    const char *digits = after_prefix(path, "/dev/fd/");
    digits = digits ? digits : after_prefix(path, "/proc/self/fd/");
    if (!digits || !g_ascii_isdigit(*digits))
        return -1;
    uint64_t number = g_ascii_strtoull(digits, (char **)rest, 10);
    return (int64_t)MIN(number, MAX_DESCRIPTORS);
}

static int64_t redirect(const struct process *process, struct path *absolute)
{
    char *text = absolute->text;
    char by_number[32];
    g_snprintf(by_number, sizeof by_number, "/proc/%d/", process->id);
    const char *own = after_prefix(text, by_number);
    own = own ? own : after_prefix(text, "/proc/thread-self/");
    g_autofree char *path = own ? g_strconcat("/proc/self/", own, NULL) : g_strdup(text);
    const char *rest = NULL;
    int64_t number = named_descriptor(path, &rest);

    absolute->through = number < 0 ? NULL : descriptor_at(process, WORD(number));
    if (number < 0)
        g_strlcpy(text, path, PATH_MAX);
    else if (absolute->through)
        g_snprintf(text, PATH_MAX, "/proc/self/fd/%d%s", absolute->through->host, rest);
    /* One that ascvm inherited, as in `ascvm diff <(a) <(b)`. Its own are all close-on-exec. */
    else if (number <= STDERR_FILENO || HOST(process->kernel, fcntl, WORD(number), F_GETFD) != 0)
        return -ENOENT;
    return 0;
}

static int64_t literal_path_argument(const struct call *call, size_t index, struct path *path)
{
    int64_t length = copy_in_string(call, call->argument[index], path->text, sizeof path->text);
    path->directory = AT_FDCWD;
    path->through = NULL;
    if (length < 0)
        return length;
    if (path->text[0] == '/')
        return redirect(call->process, path);
    if (index > 0 && call->kinds[index - 1] == 'd' && (int)call->argument[index - 1] != AT_FDCWD) {
        const struct descriptor *directory =
            descriptor_at(call->process, call->argument[index - 1]);
        if (!directory)
            return -EBADF;
        path->directory = directory->host;
    }
    return 0;
}

static bool is_own_executable(const struct path *path)
{
    return strcmp(path->text, "/proc/self/exe") == 0;
}

int64_t path_argument(const struct call *call, size_t index, struct path *path)
{
    int64_t result = literal_path_argument(call, index, path);
    if (result == 0 && is_own_executable(path))
        g_strlcpy(path->text, call->process->space->executable, sizeof path->text);
    return result;
}

/* For calls whose arguments are all described by their kinds. */
int64_t sys_forward(struct call *call)
{
    struct path paths[2];
    uint64_t host[6] = {0};
    size_t path_count = 0;

    for (size_t i = 0; call->kinds[i]; i++) {
        char kind = call->kinds[i];
        host[i] = call->argument[i];
        if (kind == 'f') {
            const struct descriptor *descriptor = descriptor_at(call->process, host[i]);
            if (!descriptor)
                return -EBADF;
            host[i] = WORD(descriptor->host);
        } else if (kind == 'u') {
            host[i] = host_owner(call->kernel, (uint32_t)host[i], call->kinds[i - 1] == 'u');
        } else if (kind == 'p' || kind == 's') {
            struct path *path = &paths[path_count++];
            int64_t result = kind == 'p'
                                 ? literal_path_argument(call, i, path)
                                 : copy_in_string(call, host[i], path->text, sizeof path->text);
            if (result < 0)
                return result;
            host[i] = WORD(path->text);
            if (i > 0 && call->kinds[i - 1] == 'd')
                host[i - 1] = WORD(path->directory);
        }
    }
    return host_call(&call->kernel->host, call->number, host);
}

static int64_t open_synthetic(struct kernel *kernel, const GString *text)
{
    int64_t host = HOST(kernel, memfd_create, WORD("synthetic"), MFD_CLOEXEC);
    if (host >= 0)
        HOST(kernel, pwrite64, WORD(host), WORD(text->str), text->len, 0);
    return host;
}

/* The rest of /proc and /sys would show the host's state, and ascvm's memory, by whatever path. */
static bool describes_host(struct kernel *kernel, int64_t host)
{
    struct statfs volume = {0};
    HOST(kernel, fstatfs, WORD(host), WORD(&volume));
    return volume.f_type == PROC_SUPER_MAGIC || volume.f_type == SYSFS_MAGIC;
}

int64_t sys_open(struct call *call)
{
    size_t index = call->number == SYS_openat;
    bool creating = call->number == SYS_creat;
    uint64_t flags = creating ? O_CREAT | O_WRONLY | O_TRUNC : call->argument[index + 1];
    uint64_t mode = call->argument[creating ? 1 : index + 2];
    struct path path;
    int64_t host = path_argument(call, index, &path);
    if (host < 0)
        return host;

    if (is_own_stream(call->kernel, &path))
        return open_own_stream(call, &path, flags);
    g_auto(GStrv) names = synthetic_directory(call->process, path.text);
    g_autoptr(GString) text = synthetic_file(call->task, path.text);
    if (names)
        g_strlcpy(path.text, "/", sizeof path.text);
    host = text ? open_synthetic(call->kernel, text)
                : HOST(call->kernel, openat, WORD(path.directory), WORD(path.text),
                       flags | O_CLOEXEC, mode);
    if (host >= 0 && describes_host(call->kernel, host)) {
        HOST(call->kernel, close, WORD(host));
        return -ENOENT;
    }
    int64_t number = descriptor_adopt(call->process, host, flags & O_CLOEXEC);
    if (number < 0)
        return number;
    struct descriptor *opened = descriptor_at(call->process, WORD(number));
    opened->path = path.directory == AT_FDCWD ? g_canonicalize_filename(path.text, NULL) : NULL;
    if (names)
        descriptor_fix_listing(opened, names);
    opened->output_stream = path.through ? path.through->output_stream : 0;
    return number;
}

int64_t sys_memfd_create(struct call *call)
{
    return descriptor_adopt(call->process, sys_forward(call), call->argument[1] & MFD_CLOEXEC);
}

int64_t sys_readlink(struct call *call)
{
    size_t index = call->number == SYS_readlinkat;
    int capacity = (int)call->argument[index + 2];
    char target[PATH_MAX];
    struct path path;
    int64_t length = capacity <= 0 ? -EINVAL : literal_path_argument(call, index, &path);
    if (length < 0)
        return length;

    if (is_own_executable(&path))
        length = (int64_t)g_strlcpy(target, call->process->space->executable, sizeof target);
    else if (strcmp(path.text, "/proc/self") == 0)
        length = g_snprintf(target, sizeof target, "%d", call->process->id);
    else
        length = HOST(call->kernel, readlinkat, WORD(path.directory), WORD(path.text), WORD(target),
                      sizeof target);
    if (length < 0)
        return length;
    /* The host's number for a pipe differs from run to run. */
    if (path.through && path.through->source != SOURCE_FILE && target[0] != '/')
        length = (int64_t)g_strlcpy(target, "pipe:[1]", sizeof target);
    length = MIN(length, capacity);
    return copy_out(call, call->argument[index + 1], target, (size_t)length) < 0 ? -EFAULT : length;
}

int64_t sys_getcwd(struct call *call)
{
    char path[PATH_MAX];
    int64_t size = HOST(call->kernel, getcwd, WORD(path), MIN(call->argument[1], sizeof path));
    return size > 0 && copy_out(call, call->argument[0], path, (size_t)size) < 0 ? -EFAULT : size;
}

void process_note_directory(struct process *process)
{
    struct kernel *kernel = process->kernel;
    if (process->directory >= 0)
        HOST(kernel, close, WORD(process->directory));
    process->directory = (int)HOST(kernel, openat, WORD(AT_FDCWD), WORD("."), O_PATH | O_CLOEXEC);
    process->creation_mask = (unsigned)HOST(kernel, umask, 0);
    HOST(kernel, umask, process->creation_mask);
}

/* Also umask. The host has those of the process that runs. */
int64_t sys_chdir(struct call *call)
{
    int64_t result = sys_forward(call);
    if (call->process->directory >= 0)
        process_note_directory(call->process);
    call->process->directory_serial = call->kernel->directory_serial =
        ++call->kernel->last_directory_serial;
    return result;
}
