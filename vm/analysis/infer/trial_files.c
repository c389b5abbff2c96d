#include "vm/analysis/infer/trial_files.h"

#include "state/failure.h"
#include "vm/linux/descriptors.h"

#include <Zydis/Mnemonic.h>
#include <errno.h>
#include <fcntl.h>
#include <seccomp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

enum { REMOVED = -1, CHANGING = O_WRONLY | O_RDWR | O_CREAT | O_TRUNC };

#define NOT_HANDLED INT64_MIN

struct trial_files {
    struct driver inner;
    GTree *copies; /* absolute path -> a descriptor, or REMOVED */
};

/* The guest's kernel opens with openat, which leaves `open` for the copies. */
static bool forbid_changes(void)
{
    static const int changing[] = {
        SYS_mkdir,     SYS_mkdirat,   SYS_rmdir,       SYS_unlink,       SYS_unlinkat,
        SYS_rename,    SYS_renameat,  SYS_renameat2,   SYS_link,         SYS_linkat,
        SYS_symlink,   SYS_symlinkat, SYS_chmod,       SYS_fchmod,       SYS_fchmodat,
        SYS_chown,     SYS_lchown,    SYS_fchown,      SYS_fchownat,     SYS_truncate,
        SYS_mknod,     SYS_utimensat, SYS_mknodat,     SYS_creat,        SYS_setxattr,
        SYS_lsetxattr, SYS_fsetxattr, SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr};
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    bool built = filter != NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(changing) && built; i++)
        built = seccomp_rule_add(filter, SCMP_ACT_ERRNO(0), changing[i], 0) == 0;
    FOR_EACH_BIT(flag, CHANGING)
        built = built && seccomp_rule_add(filter, SCMP_ACT_ERRNO(EROFS), SYS_openat, 1,
                                          SCMP_A2(SCMP_CMP_MASKED_EQ, BIT(flag), BIT(flag))) == 0;
    built = built && seccomp_load(filter) == 0;
    seccomp_release(filter);
    return built;
}

static gint compare_paths(gconstpointer a, gconstpointer b, gpointer unused)
{
    (void)unused;
    return g_strcmp0(a, b);
}

static void close_copy(gpointer copy)
{
    if (GPOINTER_TO_INT(copy) != REMOVED)
        close(GPOINTER_TO_INT(copy));
}

struct trial_files *trial_files_create(struct driver inner, GError **error)
{
    if (!forbid_changes()) {
        fail(error, STATUS_FAILED,
             "cannot protect your files from the trial runs; the kernel must allow seccomp");
        return NULL;
    }
    const struct trial_files files = {inner,
                                      g_tree_new_full(compare_paths, NULL, g_free, close_copy)};
    return g_memdup2(&files, sizeof files);
}

static bool append_file(int target, int source)
{
    off_t offset = 0;
    ssize_t part = 1;
    while (part > 0)
        part = sendfile(target, source, &offset, GIB(1));
    return part == 0;
}

static int reopen(const char *path, uint64_t flags)
{
    const uint64_t kept = O_ACCMODE | O_APPEND | O_TRUNC;
    const long file = syscall(SYS_open, path, (flags & kept) | O_CLOEXEC, 0);
    return file < 0 ? -errno : (int)file;
}

/* With all links resolved but the last. NULL if the guest's own kernel should deal with it. */
static char *absolute_path(const struct call *call, size_t index, struct path *path)
{
    if (path_argument(call, index, path) != 0 || !path->text[0])
        return NULL;
    g_autofree char *link = host_descriptor_path(path->directory, "");
    g_autofree char *directory =
        path->directory == AT_FDCWD ? g_get_current_dir() : g_file_read_link(link, NULL);
    if (!directory || !g_path_is_absolute(directory))
        return NULL;
    g_autofree char *named = g_path_is_absolute(path->text)
                                 ? g_strdup(path->text)
                                 : g_build_filename(directory, path->text, NULL);
    g_autofree char *folder = g_path_get_dirname(named);
    g_autofree char *last = g_path_get_basename(named);
    g_autofree char *real = realpath(folder, NULL);
    return real && !g_str_has_suffix(named, "/") ? g_canonicalize_filename(last, real)
                                                 : g_canonicalize_filename(named, directory);
}

static bool is_known(const struct trial_files *files, const char *name)
{
    return g_tree_lookup_node(files->copies, name) != NULL;
}

/* Takes over `name`. A link that the run has removed or replaced leads nowhere else. */
static char *follow_link(const struct trial_files *files, char *name)
{
    char *real = name && !is_known(files, name) ? realpath(name, NULL) : NULL;
    if (!real)
        return name;
    g_free(name);
    return real;
}

/* Returns its descriptor, or minus an errno. */
static int copy_for(struct trial_files *files, const char *name, uint64_t flags)
{
    gpointer known = NULL;
    const bool was_changed = g_tree_lookup_extended(files->copies, name, NULL, &known);
    const bool exists = was_changed ? GPOINTER_TO_INT(known) != REMOVED : access(name, F_OK) == 0;
    if (exists ? (flags & O_CREAT) && (flags & O_EXCL) : !(flags & O_CREAT))
        return exists ? -EEXIST : -ENOENT;
    if (exists && was_changed)
        return GPOINTER_TO_INT(known);
    const int copy = memfd_create("ascvm-trial", MFD_CLOEXEC);
    if (copy < 0)
        return -errno;
    const int original = exists && !(flags & O_TRUNC) && g_file_test(name, G_FILE_TEST_IS_REGULAR)
                             ? open(name, O_RDONLY | O_CLOEXEC)
                             : -1;
    if (original >= 0) {
        append_file(copy, original);
        close(original);
    }
    g_tree_insert(files->copies, g_strdup(name), GINT_TO_POINTER(copy));
    return copy;
}

static int64_t open_copy(struct trial_files *files, const struct call *call, size_t index,
                         uint64_t flags)
{
    struct path path;
    struct stat status = {0};
    g_autofree char *name = follow_link(files, absolute_path(call, index, &path));
    if (!name || (!(flags & CHANGING) && !is_known(files, name)))
        return NOT_HANDLED;
    if (!is_known(files, name))
        stat(name, &status);
    int host = -EISDIR;
    if (path.through) {
        host = fcntl(path.through->host, F_DUPFD_CLOEXEC, 0);
    } else if ((flags & O_TMPFILE) == O_TMPFILE) {
        host = memfd_create("ascvm-trial", MFD_CLOEXEC);
    } else if (S_ISCHR(status.st_mode) || S_ISBLK(status.st_mode)) {
        host = reopen("/dev/null", flags);
    } else if (!S_ISDIR(status.st_mode) && (host = copy_for(files, name, flags)) >= 0) {
        g_autofree char *link = host_descriptor_path(host, "");
        host = reopen(link, flags);
    }
    return descriptor_adopt(call->process, host, flags & O_CLOEXEC);
}

/* Renames the file in argument `from`, or with no `to` removes it. */
static int64_t move_copy(struct trial_files *files, const struct call *call, size_t from, size_t to)
{
    struct path path;
    g_autofree char *old_name = absolute_path(call, from, &path);
    g_autofree char *new_name = to > 0 ? absolute_path(call, to, &path) : NULL;
    if (!old_name || (to > 0 && !new_name) || g_strcmp0(old_name, new_name) == 0)
        return NOT_HANDLED;
    const int copy = copy_for(files, old_name, new_name ? 0 : O_TRUNC);
    if (copy < 0)
        return copy;
    if (new_name)
        g_tree_insert(files->copies, g_steal_pointer(&new_name),
                      GINT_TO_POINTER(fcntl(copy, F_DUPFD_CLOEXEC, 0)));
    g_tree_insert(files->copies, g_steal_pointer(&old_name), GINT_TO_POINTER(REMOVED));
    return 0;
}

static int64_t emulate(struct trial_files *files, struct task *task)
{
    const uint64_t *gpr = task_registers(task)->gpr;
    struct call call = {.task = task,
                        .process = task->process,
                        .kernel = task->process->kernel,
                        .number = (uint32_t)gpr[RAX],
                        .argument = {gpr[RDI], gpr[RSI], gpr[RDX], gpr[R10]},
                        .kinds = "dpdp"};
    switch (call.number) {
    case SYS_open:
        return open_copy(files, &call, 0, call.argument[1]);
    case SYS_creat:
        return open_copy(files, &call, 0, O_CREAT | O_WRONLY | O_TRUNC);
    case SYS_openat:
        return open_copy(files, &call, 1, call.argument[2]);
    case SYS_unlink:
    case SYS_unlinkat:
        return move_copy(files, &call, call.number == SYS_unlinkat, 0);
    case SYS_rename:
        call.kinds = "pp";
        return move_copy(files, &call, 0, 1);
    case SYS_renameat:
    case SYS_renameat2:
        return move_copy(files, &call, 1, 3);
    default:
        return NOT_HANDLED;
    }
}

static struct stop advance(void *context, struct vm *vm, struct runner *runner, uint64_t horizon,
                           GError **error)
{
    struct trial_files *files = context;
    struct stop stop = files->inner.advance(files->inner.context, vm, runner, horizon, error);
    struct registers *registers = &runner->space->state.registers;
    if (*error || stop.reason != STOP_SYSTEM)
        return stop;
    const struct instruction instruction =
        code_block(engine_code(runner->engine), registers->rip)->instructions[0];
    const int64_t result = instruction.mnemonic == ZYDIS_MNEMONIC_SYSCALL
                               ? emulate(files, vm->kernel->current)
                               : NOT_HANDLED;
    if (result != NOT_HANDLED) {
        registers->gpr[RAX] = (uint64_t)result;
        registers->rip = instruction_end(&instruction);
        kernel_count(vm->kernel, runner->space, 1);
        stop.reason = STOP_BUDGET;
    }
    return stop;
}

static void program_ends(void *context, struct vm *vm, struct runner *runner)
{
    const struct driver *inner = &((struct trial_files *)context)->inner;
    inner->program_ends(inner->context, vm, runner);
}

struct driver trial_files_driver(struct trial_files *files)
{
    return (struct driver){files, advance, program_ends};
}

bool trial_files_dump(const struct trial_files *files, int target)
{
    bool written = true;
    for (GTreeNode *node = g_tree_node_first(files->copies); node && written;
         node = g_tree_node_next(node)) {
        const int copy = GPOINTER_TO_INT(g_tree_node_value(node));
        written = copy == REMOVED ||
                  (dprintf(target, "\n%s\n", (const char *)g_tree_node_key(node)) > 0 &&
                   append_file(target, copy));
    }
    return written;
}
