#include "vm/linux/released.h"

#include "state/failure.h"

#include <asm/termbits.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/statfs.h>
#include <sys/wait.h>
#include <unistd.h>

enum { RELEASED_USER = 1000, RELEASED_DEVICE = 1 };

/* The guest was user 1000, no process was ever stopped, and files had no dates of their own. */
void released_begin(struct kernel *kernel)
{
    kernel->host_owners[0] = (uint32_t)HOST(kernel, geteuid, 0);
    kernel->host_owners[1] = (uint32_t)HOST(kernel, getegid, 0);
    kernel->user = kernel->group = RELEASED_USER;
    kernel->stopping_signals = 0;
}

/* Times that the run itself caused read as the guest's start. */
static struct timespec released_time(struct kernel *kernel, struct timespec time, bool is_timeless)
{
    const struct timespec start = kernel->host.start;
    const bool since_start =
        time.tv_sec > start.tv_sec || (time.tv_sec == start.tv_sec && time.tv_nsec > start.tv_nsec);
    struct timespec now = {0};
    if (kernel->options.host_clock)
        return time;
    if (since_start && !is_timeless)
        HOST(kernel, clock_gettime, CLOCK_REALTIME, WORD(&now));
    return is_timeless || (since_start && time.tv_sec <= now.tv_sec)
               ? (struct timespec){GUEST_START_SECONDS, 0}
               : time;
}

struct stat released_status(struct kernel *kernel, const struct stat *host, bool output_stream)
{
    const bool is_timeless = host->st_dev == kernel->proc_device || output_stream ||
                             S_ISFIFO(host->st_mode) || S_ISSOCK(host->st_mode) ||
                             S_ISCHR(host->st_mode);
    struct stat status = status_without_dates(kernel, host);
    status.st_dev = RELEASED_DEVICE;
    status.st_uid = host->st_uid == kernel->host_owners[0] ? RELEASED_USER : host->st_uid;
    status.st_gid = host->st_gid == kernel->host_owners[1] ? RELEASED_USER : host->st_gid;
    status.st_size = output_stream ? 0 : status.st_size;
    status.st_blocks = blocks_without_holes(status.st_size);
    status.st_atim = status.st_mtim = released_time(kernel, host->st_mtim, is_timeless);
    status.st_ctim = released_time(kernel, host->st_ctim, is_timeless);
    return status;
}

int64_t released_follow_link(const struct task *task, struct path *path)
{
    char target[PATH_MAX] = "";
    if (path->through || path->about ||
        HOST(task->process->kernel, readlinkat, WORD(path->directory), WORD(path->text),
             WORD(target), sizeof target - 1) <= 0 ||
        *target != '/')
        return 0;
    struct path followed = {.directory = AT_FDCWD};
    const int64_t result = path_redirect(task, target, &followed);
    if (followed.through)
        *path = followed;
    return result;
}

bool released_lends_descriptor(struct kernel *kernel, int number)
{
    return number > STDERR_FILENO && HOST(kernel, fcntl, WORD(number), F_GETFD) == 0;
}

static int64_t released_unknown(struct call *call)
{
    kernel_count_unknown_call(call->kernel, call->number);
    return -ENOSYS;
}

static int64_t released_xattr(struct call *call)
{
    (void)call;
    return -EOPNOTSUPP;
}

static int64_t released_statfs(struct call *call)
{
    const uint64_t blocks = GIB(1024) / BLOCK_BYTES;
    const struct statfs volume = {.f_type = 0xef53,
                                  .f_bsize = BLOCK_BYTES,
                                  .f_frsize = BLOCK_BYTES,
                                  .f_blocks = blocks,
                                  .f_bfree = blocks / 2,
                                  .f_bavail = blocks / 2,
                                  .f_files = blocks,
                                  .f_ffree = blocks / 2,
                                  .f_namelen = NAME_MAX};
    struct stat unused;
    int64_t result =
        status_look_up(call, 0, call->number == SYS_fstatfs ? AT_EMPTY_PATH : 0, &unused);
    return result < 0 ? result : copy_out(call, call->argument[1], &volume, sizeof volume);
}

static int64_t released_wait(struct call *call)
{
    uint64_t *options = &call->argument[call->number == SYS_waitid ? 3 : 2];
    *options = (*options & (WNOHANG | WNOWAIT)) | WEXITED;
    return wait_for_child(call, (int)*options);
}

static int64_t released_fcntl(struct call *call)
{
    if ((int)call->argument[1] == F_SETFL)
        call->argument[2] &= ~(uint64_t)O_ASYNC;
    return sys_fcntl(call);
}

static int64_t released_ioctl(struct call *call)
{
    static const uint32_t known[] = {FIOCLEX, FIONCLEX, TCGETS,     TCSETS,   TCSETSW, TCSETSF,
                                     TCSBRK,  TCFLSH,   TIOCGWINSZ, FIONREAD, FIONBIO, TIOCGPGRP};
    const struct descriptor *descriptor = descriptor_at(call->process, call->argument[0]);
    const uint32_t request = (uint32_t)call->argument[1];
    for (size_t i = 0; i < G_N_ELEMENTS(known); i++)
        if (request == known[i])
            return sys_ioctl(call);
    return !descriptor                                                     ? -EBADF
           : request == TIOCSPGRP && descriptor->source == SOURCE_TERMINAL ? 0
                                                                           : -ENOTTY;
}

static int64_t released_getpriority(struct call *call)
{
    (void)call;
    return PRIORITY_OF_NICENESS_0;
}

call_handler *released_handler(uint64_t number)
{
    switch (number) {
    case SYS_sync:
    case SYS_syncfs:
    case SYS_mlock:
    case SYS_munlock:
    case SYS_mlockall:
    case SYS_munlockall:
    case SYS_membarrier:
    case SYS_set_robust_list:
    case SYS_getgroups:
    case SYS_setpriority:
    case SYS_sched_setaffinity:
    case SYS_sched_get_priority_max:
    case SYS_sched_get_priority_min:
        return sys_succeed;
    case SYS_setxattr ... SYS_flistxattr:
        return released_xattr;
    case SYS_removexattr ... SYS_fremovexattr:
        return released_unknown;
    case SYS_statfs:
    case SYS_fstatfs:
        return released_statfs;
    case SYS_wait4:
    case SYS_waitid:
        return released_wait;
    case SYS_setrlimit:
    case SYS_prlimit64:
        return exchange_limit;
    case SYS_fcntl:
        return released_fcntl;
    case SYS_ioctl:
        return released_ioctl;
    case SYS_getpriority:
        return released_getpriority;
    default:
        return NULL;
    }
}

static void check_room(struct host *host, bool has_room)
{
    if (!has_room && !host->failure)
        fail(&host->failure, STATUS_FAILED, "the replay has no room for a shared file");
}

static int copy_of(const struct host *host, const struct stat *status)
{
    return GPOINTER_TO_INT(g_hash_table_lookup(host->copies, GSIZE_TO_POINTER(status->st_ino)));
}

static void close_copy(gpointer file)
{
    close(GPOINTER_TO_INT(file));
}

int released_shared_file(struct host *host, int file, uint64_t offset, uint64_t size)
{
    uint8_t bytes[KIB(64)];
    struct stat status = {0};
    if (!host->copies)
        host->copies = g_hash_table_new_full(NULL, NULL, NULL, close_copy);
    host_call(host, SYS_fstat, (const uint64_t[6]){WORD(file), WORD(&status)});
    if (copy_of(host, &status) == 0)
        g_hash_table_insert(host->copies, GSIZE_TO_POINTER(status.st_ino),
                            GINT_TO_POINTER(memfd_create("ascvm-replayed", MFD_CLOEXEC)));
    const int copy = copy_of(host, &status);
    check_room(host, ftruncate(copy, status.st_size) == 0);
    int64_t part = 1;
    for (uint64_t at = offset; part > 0 && at - offset < size; at += sizeof bytes) {
        part = host_call(host, SYS_pread64,
                         (const uint64_t[6]){WORD(file), WORD(bytes), sizeof bytes, at});
        check_room(host, part <= 0 || pwrite(copy, bytes, (size_t)part, (off_t)at) == part);
    }
    return copy;
}

/* Every opening is followed by an fstat, which shows whether it has emptied the file. */
void released_mirror_call(struct host *host, uint64_t number, const uint64_t *arguments,
                          uint64_t result)
{
    struct stat status = {0};
    if (number == SYS_fstat) {
        const struct stat *answer = (const struct stat *)arguments[1];
        if (S_ISREG(answer->st_mode) && copy_of(host, answer) != 0)
            check_room(host, ftruncate(copy_of(host, answer), answer->st_size) == 0);
    }
    if (number != SYS_write && number != SYS_pwrite64 && number != SYS_ftruncate &&
        number != SYS_fallocate)
        return;
    host_call(host, SYS_fstat, (const uint64_t[6]){arguments[0], WORD(&status)});
    if (copy_of(host, &status) == 0)
        return;
    const uint64_t offset =
        number == SYS_write
            ? WORD(host_call(host, SYS_lseek, (const uint64_t[6]){arguments[0], 0, SEEK_CUR})) -
                  result
            : arguments[3];
    check_room(host, result == 0 || pwrite(copy_of(host, &status), (const void *)arguments[1],
                                           result, (off_t)offset) >= 0);
}
