/* vm/linux/metadata.c - what the guest learns about files, without the accidents of this run.
 *
 * Inodes are numbered by first use and directories are sorted. Times that the run itself caused
 * read as the guest's start, and access times, which reading changes, follow modification times.
 */
#include "vm/linux/descriptors.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>
#include <unistd.h>

enum { BLOCK_BYTES = 4096, GUEST_DEVICE = 1 };

uint32_t host_owner(const struct kernel *kernel, uint32_t guest, bool group)
{
    return guest != GUEST_USER ? guest : kernel->host_owners[group];
}

static uint32_t guest_owner(const struct kernel *kernel, uint32_t host, bool group)
{
    return host == kernel->host_owners[group] ? GUEST_USER : host;
}

static GBytes *inode_key(uint64_t device, uint64_t inode)
{
    const uint64_t identity[] = {device, inode};
    return g_bytes_new(identity, sizeof identity);
}

uint64_t inode_number(struct kernel *kernel, uint64_t device, uint64_t inode)
{
    g_autoptr(GBytes) key = inode_key(device, inode);
    size_t number = GPOINTER_TO_SIZE(g_hash_table_lookup(kernel->inodes, key));
    if (number == 0) {
        number = ++kernel->inode_count + 1;
        g_hash_table_insert(kernel->inodes, g_bytes_ref(key), GSIZE_TO_POINTER(number));
    }
    return number;
}

void inode_forget(struct kernel *kernel, const struct path *path)
{
    struct stat status;
    if (HOST(kernel, newfstatat, WORD(path->directory), WORD(path->text), WORD(&status),
             AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) != 0)
        return;
    g_autoptr(GBytes) key = inode_key(status.st_dev, status.st_ino);
    g_hash_table_remove(kernel->inodes, key);
}

static struct timespec guest_time(struct kernel *kernel, struct timespec time, bool is_timeless)
{
    if (kernel->options.host_clock)
        return time;
    bool since_start = host_is_after_start(&kernel->host, time);
    /* A time in the future was set on purpose. */
    struct timespec now = {0};
    if (since_start && !is_timeless)
        HOST(kernel, clock_gettime, CLOCK_REALTIME, WORD(&now));
    bool of_this_run = since_start && time.tv_sec <= now.tv_sec;
    return is_timeless || of_this_run ? (struct timespec){GUEST_START_SECONDS, 0} : time;
}

/* Which terminal it is (Linux's majors 4 and 136 to 143) is no input. */
static dev_t guest_device(const struct stat *host)
{
    const unsigned kind = major(host->st_rdev);
    const bool is_terminal = S_ISCHR(host->st_mode) && (kind == 4 || (kind >= 136 && kind <= 143));
    return is_terminal ? makedev(136, 0) : host->st_rdev;
}

static struct stat as_guest_sees(struct kernel *kernel, const struct stat *host, bool output_stream)
{
    /* Sizes and link counts there tell of the host's processes, and of ascvm's workers. */
    const bool in_proc = host->st_dev == kernel->proc_device;
    bool is_timeless = in_proc || output_stream || S_ISFIFO(host->st_mode) ||
                       S_ISSOCK(host->st_mode) || S_ISCHR(host->st_mode);
    struct timespec modified = guest_time(kernel, host->st_mtim, is_timeless);
    /* What others have appended to a log is no input. */
    off_t size = output_stream || in_proc ? 0 : host->st_size;
    return (struct stat){
        .st_dev = GUEST_DEVICE,
        .st_ino = inode_number(kernel, host->st_dev, host->st_ino),
        .st_mode = host->st_mode,
        .st_nlink = in_proc ? 1 : host->st_nlink,
        .st_uid = guest_owner(kernel, host->st_uid, false),
        .st_gid = guest_owner(kernel, host->st_gid, true),
        .st_rdev = guest_device(host),
        .st_size = size,
        .st_blksize = BLOCK_BYTES,
        .st_blocks = (blkcnt_t)(page_ceiling((uint64_t)size) / 512),
        .st_atim = modified,
        .st_mtim = modified,
        .st_ctim = guest_time(kernel, host->st_ctim, is_timeless),
    };
}

/* Looks at the descriptor in the first argument, or at the path in argument `index`. */
static int64_t look_up(struct call *call, size_t index, uint64_t flags, struct stat *status)
{
    const struct descriptor *descriptor = descriptor_at(call->process, call->argument[0]);
    struct path path = {.directory = descriptor ? descriptor->host : -1};
    struct stat host;
    int64_t result = call->kinds[index] == 'f'     ? 0
                     : flags & AT_SYMLINK_NOFOLLOW ? path_argument_unfollowed(call, index, &path)
                                                   : path_argument(call, index, &path);
    if (result == 0)
        result = HOST(call->kernel, newfstatat, WORD(path.directory), WORD(path.text), WORD(&host),
                      flags);
    if (result == 0)
        *status = as_guest_sees(call->kernel, &host,
                                !path.text[0] && descriptor && descriptor->output_stream);
    return result;
}

int64_t sys_stat(struct call *call)
{
    size_t index = call->number == SYS_newfstatat;
    uint64_t flags = index                       ? call->argument[3]
                     : call->number == SYS_lstat ? AT_SYMLINK_NOFOLLOW
                     : call->number == SYS_fstat ? AT_EMPTY_PATH
                                                 : 0;
    struct stat status;
    int64_t result = look_up(call, index, flags, &status);
    return result < 0 ? result : copy_out(call, call->argument[index + 1], &status, sizeof status);
}

static struct statx_timestamp statx_time(struct timespec time)
{
    return (struct statx_timestamp){.tv_sec = time.tv_sec, .tv_nsec = (uint32_t)time.tv_nsec};
}

int64_t sys_statx(struct call *call)
{
    struct stat status;
    int64_t result =
        look_up(call, 1, call->argument[2] & (AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH), &status);
    if (result != 0)
        return result;
    struct statx extended = {
        .stx_mask = STATX_BASIC_STATS,
        .stx_blksize = BLOCK_BYTES,
        .stx_nlink = (uint32_t)status.st_nlink,
        .stx_uid = status.st_uid,
        .stx_gid = status.st_gid,
        .stx_mode = (uint16_t)status.st_mode,
        .stx_ino = status.st_ino,
        .stx_size = (uint64_t)status.st_size,
        .stx_blocks = (uint64_t)status.st_blocks,
        .stx_atime = statx_time(status.st_atim),
        .stx_ctime = statx_time(status.st_ctim),
        .stx_mtime = statx_time(status.st_mtim),
        .stx_rdev_major = major(status.st_rdev),
        .stx_rdev_minor = minor(status.st_rdev),
        .stx_dev_minor = GUEST_DEVICE,
    };
    return copy_out(call, call->argument[4], &extended, sizeof extended);
}

/* Free space changes from moment to moment, so every volume looks the same. */
int64_t sys_statfs(struct call *call)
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
    int64_t result = look_up(call, 0, call->number == SYS_fstatfs ? AT_EMPTY_PATH : 0, &unused);
    return result < 0 ? result : copy_out(call, call->argument[1], &volume, sizeof volume);
}

int64_t sys_utimensat(struct call *call)
{
    const struct descriptor *descriptor = descriptor_at(call->process, call->argument[0]);
    struct path path = {.directory = descriptor ? descriptor->host : -1};
    bool named = call->argument[1] != 0;
    struct timespec times[2] = {{0, UTIME_NOW}, {0, UTIME_NOW}};
    int64_t result = named ? path_argument(call, 1, &path) : 0;
    if (result == 0 && call->argument[2] != 0)
        result = copy_in(call, call->argument[2], times, sizeof times);
    return result < 0 ? result
                      : HOST(call->kernel, utimensat, WORD(path.directory),
                             named ? WORD(path.text) : 0, WORD(times), call->argument[3]);
}

static gint compare_names(gconstpointer a, gconstpointer b)
{
    return strcmp((*(struct dirent64 *const *)a)->d_name, (*(struct dirent64 *const *)b)->d_name);
}

static int64_t read_listing(struct kernel *kernel, struct descriptor *directory)
{
    g_autoptr(GPtrArray) listing = g_ptr_array_new_with_free_func(g_free);
    _Alignas(struct dirent64) uint8_t buffer[KIB(32)];
    struct stat status;
    int64_t size = HOST(kernel, fstat, WORD(directory->host), WORD(&status));
    if (size < 0 || !S_ISDIR(status.st_mode))
        return -ENOTDIR;

    HOST(kernel, lseek, WORD(directory->host), 0, SEEK_SET);
    while ((size = HOST(kernel, getdents64, WORD(directory->host), WORD(buffer), sizeof buffer)) >
           0) {
        for (const uint8_t *at = buffer; at < buffer + size;
             at += ((const struct dirent64 *)at)->d_reclen) {
            const struct dirent64 *entry = (const struct dirent64 *)at;
            /* The padding after the name is whatever the buffer held. */
            size_t used = offsetof(struct dirent64, d_name) + strlen(entry->d_name);
            g_ptr_array_add(listing, memcpy(g_malloc0(entry->d_reclen), entry, used));
        }
    }
    if (size < 0)
        return size;
    g_ptr_array_sort(listing, compare_names);
    for (guint i = 0; i < listing->len; i++) {
        struct dirent64 *entry = listing->pdata[i];
        entry->d_ino = inode_number(kernel, status.st_dev, entry->d_ino);
        entry->d_off = i + 1;
    }
    if (directory->listing)
        g_ptr_array_unref(directory->listing);
    directory->listing = g_steal_pointer(&listing);
    return 0;
}

void descriptor_fix_listing(struct descriptor *directory, char *const *names)
{
    directory->listing = g_ptr_array_new_with_free_func(g_free);
    directory->is_synthetic = true;
    for (; *names; names++) {
        struct dirent64 *entry = g_new0(struct dirent64, 1);
        size_t length = g_strlcpy(entry->d_name, *names, sizeof entry->d_name);
        entry->d_ino = 1;
        entry->d_off = directory->listing->len + 1;
        entry->d_reclen = (unsigned short)((offsetof(struct dirent64, d_name) + length + 8) & ~7U);
        g_ptr_array_add(directory->listing, entry);
    }
}

int64_t sys_getdents(struct call *call)
{
    struct descriptor *directory = descriptor_at(call->process, call->argument[0]);
    uint64_t done = 0;
    if (!directory)
        return -EBADF;
    int64_t result = directory->listing_position == 0 && !directory->is_synthetic
                         ? read_listing(call->kernel, directory)
                         : 0;
    if (result < 0)
        return result;
    for (; directory->listing_position < directory->listing->len; directory->listing_position++) {
        const struct dirent64 *entry = directory->listing->pdata[directory->listing_position];
        if (done + entry->d_reclen > (uint32_t)call->argument[2])
            return done > 0 ? (int64_t)done : -EINVAL;
        if (copy_out(call, call->argument[1] + done, entry, entry->d_reclen) < 0)
            return -EFAULT;
        done += entry->d_reclen;
    }
    return (int64_t)done;
}
