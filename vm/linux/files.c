/* vm/linux/files.c - calls that name files. The guest sees the host's, except in /proc and /sys. */
#include "vm/linux/changes.h"
#include "vm/linux/private_files.h"
#include "vm/linux/released.h"
#include "vm/linux/synthetic.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/statfs.h>
#include <unistd.h>

static int64_t file_operand(const struct call *call, size_t index, struct path *path)
{
    if (call->kinds[index] == 'p') {
        const enum change_kind kind = change_kind_of(call, 0);
        const int64_t result = path_argument_unfollowed(call, index, path);
        return result == 0 && (kind == CHANGE_CONTENTS || kind == CHANGE_STATUS)
                   ? path_follow_links(call->task, path)
                   : result;
    }
    const struct descriptor *descriptor = descriptor_at(call->process, call->argument[index]);
    path->directory = descriptor ? descriptor->host : -1;
    path->text[0] = '\0';
    return descriptor ? 0 : -EBADF;
}

static bool exceeds_size_limit(const struct call *call)
{
    const uint64_t *argument = call->argument;
    return change_kind_of(call, 0) == CHANGE_CONTENTS &&
           !call_may_extend_file(call, call->number == SYS_fallocate ? argument[2] + argument[3]
                                                                     : argument[1]);
}

/* For calls whose arguments are all described by their kinds. */
int64_t sys_forward(struct call *call)
{
    struct path paths[2];
    struct file_change changes[2];
    char text[PATH_MAX];
    uint64_t host[6] = {0};
    size_t count = 0;
    int64_t result = 0;

    for (size_t i = 0; call->kinds[i] && result >= 0; i++) {
        const char kind = call->kinds[i];
        host[i] = call->argument[i];
        if (kind == 's') {
            result = copy_in_string(call, host[i], text, sizeof text);
            host[i] = WORD(text);
        } else if ((kind == 'f' || kind == 'p') &&
                   (result = file_operand(call, i, &paths[count])) == 0) {
            struct path *path = &paths[count];
            changes[count] =
                (struct file_change){.kind = change_kind_of(call, count), .path = path};
            result = change_begin(call, &changes[count++]);
            host[i] = kind == 'f' ? WORD(path->directory) : WORD(path->text);
            if (i > 0 && call->kinds[i - 1] == 'd')
                host[i - 1] = WORD(path->directory);
        }
    }
    if (result >= 0)
        result =
            exceeds_size_limit(call) ? -EFBIG : host_call(&call->kernel->host, call->number, host);
    for (size_t i = 0; i < count; i++)
        change_end(call, &changes[i], result);
    return result;
}

/* mkdir, symlink and mknod. */
int64_t sys_create(struct call *call)
{
    struct path path;
    const int64_t result = sys_forward(call);
    if (result == 0 && path_argument(call, strcspn(call->kinds, "p"), &path) == 0)
        inode_forget(call->kernel, &path);
    return result;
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

static int64_t open_on_host(const struct call *call, const struct path *path, uint64_t flags,
                            uint64_t mode)
{
    struct kernel *kernel = call->kernel;
    const bool is_nameless = (flags & O_TMPFILE) == O_TMPFILE;
    /* With O_EXCL the program is ready for a name that is taken. */
    if ((flags & O_CREAT) && !kernel->host.replay && !scratch_name_claim(kernel, path))
        return flags & O_EXCL ? -EEXIST : scratch_name_refuse(kernel, path);
    const bool is_new =
        is_nameless || ((flags & O_CREAT) && HOST(kernel, faccessat, WORD(path->directory),
                                                  WORD(path->text), F_OK) != 0);
    const int64_t host =
        HOST(kernel, openat, WORD(path->directory), WORD(path->text), flags | O_CLOEXEC, mode);
    if (host < 0 || !(is_new || (flags & O_TRUNC)))
        return host;
    const struct path opened = {.directory = (int)host};
    if (is_new)
        inode_forget(kernel, &opened);
    change_end(call,
               &(struct file_change){.kind = is_new ? CHANGE_CREATES : CHANGE_CONTENTS,
                                     .path = is_new && !is_nameless ? path : &opened},
               0);
    return host;
}

static char *name_of(const struct path *path, bool is_synthetic)
{
    if (path->about && is_synthetic)
        return g_strdup_printf("/proc/%d/task/%d/%s", path->about->process->id, path->about->id,
                               path->text + strlen(OWN_DIRECTORY));
    return path->directory == AT_FDCWD ? g_canonicalize_filename(path->text, NULL) : NULL;
}

int64_t sys_open(struct call *call)
{
    size_t index = call->number == SYS_openat;
    bool creating = call->number == SYS_creat;
    uint64_t flags = creating ? O_CREAT | O_WRONLY | O_TRUNC : call->argument[index + 1];
    uint64_t mode = call->argument[creating ? 1 : index + 2];
    struct path path;
    int64_t host = path_argument(call, index, &path);
    if (host == 0 && !(flags & (O_NOFOLLOW | O_EXCL)))
        host = (call->kernel->options.released ? released_follow_link
                                               : path_follow_links)(call->task, &path);
    if (host < 0 || (host = open_stream(call, &path, flags)) != NOT_A_STREAM)
        return host;

    const struct task *subject = path.about ? path.about : call->task;
    g_auto(GStrv) names = synthetic_directory(subject->process, path.text);
    g_autoptr(GString) text = synthetic_file(subject, path.text);
    if (text && (flags & O_ACCMODE) != O_RDONLY && !call->kernel->options.released)
        return -EACCES;
    host = text ? open_synthetic(call->kernel, text) : open_on_host(call, &path, flags, mode);
    if (host >= 0 && !names && describes_host(call->kernel, host)) {
        HOST(call->kernel, close, WORD(host));
        return -ENOENT;
    }
    int64_t number = descriptor_adopt(call->process, host, flags & O_CLOEXEC);
    if (number < 0)
        return number;
    struct descriptor *opened = descriptor_at(call->process, WORD(number));
    opened->path = name_of(&path, names != NULL);
    if (names)
        descriptor_fix_listing(opened, names);
    if (opened->is_regular && (flags & (O_ACCMODE | O_TRUNC)) && !(flags & O_PATH))
        private_files_follow(call->kernel, opened->file, flags & O_TRUNC);
    opened->output_stream = path.through ? path.through->output_stream : 0;
    return number;
}

int64_t sys_memfd_create(struct call *call)
{
    const bool close_on_exec = call->argument[1] & MFD_CLOEXEC;
    call->argument[1] |= MFD_CLOEXEC;
    return descriptor_adopt(call->process, sys_forward(call), close_on_exec);
}

/* `target` has PATH_MAX bytes, of which the result says how many are used. */
static int64_t link_target(const struct call *call, const struct path *path, char *target)
{
    if (path_executable(path))
        return (int64_t)MIN(g_strlcpy(target, path_executable(path), PATH_MAX), PATH_MAX);
    if (strcmp(path->text, "/proc/self") == 0)
        return g_snprintf(target, PATH_MAX, "%d", call->process->id);
    if (strcmp(path->text, "/proc/thread-self") == 0)
        return g_snprintf(target, PATH_MAX, "%d/task/%d", call->process->id, call->task->id);
    const int64_t length = HOST(call->kernel, readlinkat, WORD(path->directory), WORD(path->text),
                                WORD(target), PATH_MAX);
    /* As in "pipe:[1234]", with a number that differs from run to run. */
    char *bracket = length > 0 && target[0] != '/' && g_str_has_prefix(path->text, "/proc/")
                        ? memchr(target, '[', MIN((size_t)length, NAME_MAX))
                        : NULL;
    return bracket && g_ascii_isdigit(bracket[1]) ? stpcpy(bracket, "[1]") - target : length;
}

int64_t sys_readlink(struct call *call)
{
    size_t index = call->number == SYS_readlinkat;
    int capacity = (int)call->argument[index + 2];
    char target[PATH_MAX] = "";
    struct path path;
    int64_t length = capacity <= 0 ? -EINVAL : path_argument_unfollowed(call, index, &path);
    if (length < 0 || (length = link_target(call, &path, target)) < 0)
        return length;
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
