/* vm/linux/paths.c - turns a guest's path into the host's. They differ only where a path names a
 * process or a descriptor, whose numbers are the guest's own. */
#include "vm/linux/released.h"
#include "vm/linux/synthetic.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

/* Each of these two moves `*rest` past a whole component, if that is what comes next. */
static bool take_name(const char **rest, const char *name)
{
    const size_t length = strlen(name);
    if (strncmp(*rest, name, length) != 0 || ((*rest)[length] && (*rest)[length] != '/'))
        return false;
    *rest += length;
    return true;
}

static bool take_number(const char **rest, const char *prefix, int *number)
{
    char *end = NULL;
    if (!g_str_has_prefix(*rest, prefix) || !g_ascii_isdigit((*rest)[strlen(prefix)]))
        return false;
    const uint64_t value = g_ascii_strtoull(*rest + strlen(prefix), &end, 10);
    if (*end && *end != '/')
        return false;
    *number = (int)MIN(value, INT_MAX);
    *rest = end;
    return true;
}

static int64_t set_text(struct path *path, const char *start, const char *rest)
{
    g_autofree char *text = g_strconcat(start, rest, NULL); /* either may lie in the path */
    return g_strlcpy(path->text, text, PATH_MAX) < PATH_MAX ? 0 : -ENAMETOOLONG;
}

static int64_t go_through(const struct process *process, int number, const char *rest,
                          struct path *path)
{
    path->through = descriptor_at(process, WORD(number));
    if (!path->through &&
        !(process->kernel->options.released && released_lends_descriptor(process->kernel, number)))
        return -ENOENT;
    g_autofree char *link =
        host_descriptor_path(path->through ? path->through->host : number, rest);
    return set_text(path, link, "");
}

/* `rest` follows the directory of a task in /proc. */
static int64_t enter_task(const struct task *task, const char *rest, struct path *path)
{
    int number = 0;
    while (task && take_number(&rest, "/task/", &number)) {
        const struct task *thread = task_find(task->process->kernel, number);
        task = thread && thread->process == task->process ? thread : NULL;
    }
    if (!task)
        return -ENOENT;
    if (take_number(&rest, "/fd/", &number))
        return go_through(task->process, number, rest, path);
    if (task->process->directory >= 0 && take_name(&rest, "/cwd")) {
        g_autofree char *link = host_descriptor_path(task->process->directory, rest);
        path->is_working_directory = true;
        return set_text(path, link, "");
    }
    path->about = task;
    return set_text(path, OWN_DIRECTORY, rest + (*rest == '/'));
}

/* Without the components that change nothing. `..` stays, as it may follow a link. */
static char *tidy(const char *path)
{
    GString *text = g_string_new(NULL);
    for (size_t length = 0; *path; path += length) {
        path += strspn(path, "/");
        length = strcspn(path, "/");
        if (length == 0 || (length == 1 && *path == '.'))
            g_string_append(text, path[length] ? "" : "/");
        else
            g_string_append_len(g_string_append_c(text, '/'), path, (gssize)length);
    }
    return g_string_free(text, false);
}

int64_t path_redirect(const struct task *task, const char *absolute, struct path *path)
{
    static const char *const streams[] = {"/dev/stdin", "/dev/stdout", "/dev/stderr"};
    g_autofree char *tidied = tidy(absolute);
    const char *rest = tidied;
    int number = 0;
    for (int i = 0; i < (int)G_N_ELEMENTS(streams); i++)
        if (take_name(&rest, streams[i]))
            return go_through(task->process, i, rest, path);
    if (take_number(&rest, "/dev/fd/", &number))
        return go_through(task->process, number, rest, path);
    if (take_number(&rest, "/proc/", &number)) {
        const struct process *process = process_find(task->process->kernel, number);
        return enter_task(process && process->space ? process->tasks->pdata[0] : NULL, rest, path);
    }
    if (take_name(&rest, "/proc/self") && *rest)
        return enter_task(task->process->tasks->pdata[0], rest, path);
    if (take_name(&rest, "/proc/thread-self") && *rest)
        return enter_task(task, rest, path);
    return set_text(path, g_str_has_prefix(tidied, "/proc/") ? tidied : absolute, "");
}

char *path_split(const char *path, char **name)
{
    g_autofree char *trimmed = g_strdup(path);
    for (size_t end = strlen(trimmed); end > 1 && trimmed[end - 1] == '/';)
        trimmed[--end] = '\0';
    *name = g_path_get_basename(trimmed);
    return g_path_get_dirname(trimmed);
}

/* The same file's path with no link before its last component, and with /proc/self for ascvm's
 * directory there. NULL if its directory does not exist. */
static char *locate(int directory, const char *path)
{
    g_autofree char *name = NULL;
    g_autofree char *parent = path_split(path, &name);
    const int opened = openat(directory, parent, O_PATH | O_CLOEXEC);
    g_autofree char *link = host_descriptor_path(opened, "");
    g_autofree char *place = g_file_read_link(link, NULL);
    const char *rest = place;
    int number = 0;
    close(opened);
    if (!place || !take_number(&rest, "/proc/", &number) || number != getpid())
        return place ? g_build_filename(place, name, NULL) : NULL;
    take_number(&rest, "/task/", &number);
    return g_strconcat("/proc/self", rest, "/", name, NULL);
}

/* By whatever way a path comes to ascvm's descriptors, their numbers mean the guest's. */
static int64_t redirect_descriptor(const struct task *task, struct path *path)
{
    const char *slash = strrchr(path->text, '/');
    const char *name = slash ? slash + 1 : path->text;
    int number = 0;
    if (path->through || path->is_working_directory || task->process->kernel->options.released ||
        !take_number(&name, "", &number))
        return 0;
    g_autofree char *place = locate(path->directory, path->text);
    if (!place || !g_str_has_prefix(place, OWN_DIRECTORY "fd/"))
        return 0;
    *path = (struct path){.directory = AT_FDCWD};
    return go_through(task->process, number, "", path);
}

static int64_t take_path(const struct call *call, size_t index, struct path *path)
{
    int64_t length = copy_in_string(call, call->argument[index], path->text, sizeof path->text);
    path->directory = AT_FDCWD;
    path->through = NULL;
    path->about = NULL;
    path->is_working_directory = false;
    if (length < 0)
        return length;
    if (path->text[0] == '/')
        return path_redirect(call->task, path->text, path);
    if (index == 0 || call->kinds[index - 1] != 'd' || (int)call->argument[index - 1] == AT_FDCWD)
        return 0;
    const struct descriptor *directory = descriptor_at(call->process, call->argument[index - 1]);
    if (!directory)
        return -EBADF;
    if (directory->is_synthetic && length > 0) {
        g_autofree char *joined = g_strconcat(directory->path, "/", path->text, NULL);
        return path_redirect(call->task, joined, path);
    }
    path->directory = directory->host;
    return 0;
}

int64_t path_argument_unfollowed(const struct call *call, size_t index, struct path *path)
{
    const int64_t result = take_path(call, index, path);
    return result < 0 ? result : redirect_descriptor(call->task, path);
}

int64_t path_follow_links(const struct task *task, struct path *path)
{
    const int most_links = 40;
    char target[PATH_MAX];
    if (path->through || path->about || task->process->kernel->options.released)
        return 0;
    const struct path *link = path;
    struct path followed;
    int64_t result = 0;
    for (int links = 0; result == 0 && links < most_links; links++, link = &followed) {
        const ssize_t length = readlinkat(link->directory, link->text, target, sizeof target - 1);
        g_autofree char *place =
            length > 0 && link->text[0] ? locate(link->directory, link->text) : NULL;
        if (!place)
            break;
        target[length] = '\0';
        g_autofree char *parent = g_path_get_dirname(place);
        g_autofree char *next = g_build_filename(*target == '/' ? "/" : parent, target, NULL);
        followed = (struct path){.directory = AT_FDCWD};
        if ((result = path_redirect(task, next, &followed)) == 0)
            result = redirect_descriptor(task, &followed);
        if (followed.through) {
            *path = followed;
            break;
        }
    }
    return result;
}

const char *path_executable(const struct path *path)
{
    return path->about && strcmp(path->text, OWN_DIRECTORY "exe") == 0
               ? path->about->process->space->executable
               : NULL;
}

int64_t path_argument(const struct call *call, size_t index, struct path *path)
{
    const int64_t result = path_argument_unfollowed(call, index, path);
    return result == 0 && path_executable(path) ? set_text(path, path_executable(path), "")
                                                : result;
}
