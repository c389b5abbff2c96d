/* vm/linux/metadata.c - what the guest learns about files, without the accidents of this run.
 *
 * Devices and inodes are numbered by first use, and directories are sorted. Access times, which
 * reading changes, follow modification times. dates.h has the rest about times.
 */
#include "vm/linux/changes.h"
#include "vm/linux/dates.h"
#include "vm/linux/released.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>
#include <unistd.h>

uint64_t inode_number(struct kernel *kernel, uint64_t device, uint64_t inode)
{
    const struct file_id id = {device, inode};
    size_t number = GPOINTER_TO_SIZE(g_hash_table_lookup(kernel->inodes, &id));
    if (number == 0) {
        number = ++kernel->inode_count + 1;
        g_hash_table_insert(kernel->inodes, g_memdup2(&id, sizeof id), GSIZE_TO_POINTER(number));
    }
    return number;
}

dev_t device_number(struct kernel *kernel, dev_t device)
{
    guint number = GPOINTER_TO_UINT(g_hash_table_lookup(kernel->devices, GSIZE_TO_POINTER(device)));
    if (number == 0) {
        number = g_hash_table_size(kernel->devices) + 1;
        g_hash_table_insert(kernel->devices, GSIZE_TO_POINTER(device), GUINT_TO_POINTER(number));
    }
    return makedev(0, number);
}

void inode_forget(struct kernel *kernel, const struct path *path)
{
    struct stat status;
    if (HOST(kernel, newfstatat, WORD(path->directory), WORD(path->text), WORD(&status),
             AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) != 0)
        return;
    g_hash_table_remove(kernel->inodes, &(struct file_id){status.st_dev, status.st_ino});
}

/* Which terminal it is (Linux's majors 4 and 136 to 143) is no input. */
static dev_t guest_device(const struct stat *host)
{
    const unsigned kind = major(host->st_rdev);
    const bool is_terminal = S_ISCHR(host->st_mode) && (kind == 4 || (kind >= 136 && kind <= 143));
    return is_terminal ? makedev(136, 0) : host->st_rdev;
}

blkcnt_t blocks_without_holes(off_t size)
{
    return (blkcnt_t)(page_ceiling((uint64_t)size) / 512);
}

struct stat status_without_dates(struct kernel *kernel, const struct stat *host)
{
    /* Sizes and link counts there tell of the host's processes, and of ascvm's workers. */
    const bool in_proc = host->st_dev == kernel->proc_device;
    return (struct stat){
        .st_dev = device_number(kernel, host->st_dev),
        .st_ino = inode_number(kernel, host->st_dev, host->st_ino),
        .st_mode = host->st_mode,
        .st_nlink = in_proc ? 1 : host->st_nlink,
        .st_uid = host->st_uid,
        .st_gid = host->st_gid,
        .st_rdev = guest_device(host),
        .st_size = in_proc ? 0 : host->st_size,
        .st_blksize = BLOCK_BYTES,
        .st_blocks = host->st_blocks,
    };
}

/* A new file's date must be later than those that it will be compared with, and those may be looked
 * at after it. So what the process was given counts as seen: its arguments, and the entries of the
 * directories that it is reading. It may search a directory among its arguments to any depth,
 * unless it only writes its results there. */
static void foresee_dates(struct process *process, bool made_the_file)
{
    struct dates *dates = process->kernel->dates;
    char *const *arguments = process->space->arguments;
    struct stat status;
    if (!process->space->has_foreseen_dates)
        for (arguments += *arguments != NULL; *arguments; arguments++)
            if (stat(*arguments, &status) == 0)
                dates_foresee(dates, &status, !made_the_file);
    process->space->has_foreseen_dates = true;
    for (guint number = 0; number < process->descriptors->len; number++) {
        struct descriptor *directory = descriptor_at(process, number);
        if (!directory || !directory->listing || directory->is_synthetic ||
            directory->has_foreseen_dates)
            continue;
        directory->has_foreseen_dates = true;
        for (guint i = 0; i < directory->listing->len; i++) {
            const char *name = ((const struct dirent64 *)directory->listing->pdata[i])->d_name;
            if (strcmp(name, "..") != 0 &&
                fstatat(directory->host, name, &status, AT_SYMLINK_NOFOLLOW) == 0)
                dates_foresee(dates, &status, false);
        }
    }
}

static struct stat as_guest_sees(struct process *process, struct stat *host, bool by_name)
{
    struct kernel *kernel = process->kernel;
    int maker = 0;
    const bool is_stream = S_ISFIFO(host->st_mode) || S_ISSOCK(host->st_mode);
    const bool is_timeless =
        host->st_dev == kernel->proc_device || S_ISCHR(host->st_mode) || (is_stream && !by_name);
    struct stat status = status_without_dates(kernel, host);
    if (by_name && dates_are_open(kernel->dates, file_id_of(host), &maker))
        foresee_dates(process, maker == process->id);
    if (is_timeless && kernel->dates)
        host->st_mtim = host->st_ctim = (struct timespec){GUEST_START_SECONDS, 0};
    /* What a file system reserves beyond a file that is being written comes and goes. */
    else if (dates_show(kernel->dates, host, by_name) && S_ISREG(host->st_mode))
        status.st_blocks = MIN(status.st_blocks, blocks_without_holes(status.st_size));
    status.st_atim = status.st_mtim = host->st_mtim;
    status.st_ctim = host->st_ctim;
    return status;
}

static int64_t named_file(const struct call *call, size_t index, uint64_t flags, struct path *path)
{
    const struct descriptor *descriptor = descriptor_at(call->process, call->argument[0]);
    *path = (struct path){.directory = descriptor ? descriptor->host : -1};
    if (call->kinds[index] == 'f')
        return 0;
    if (flags & AT_SYMLINK_NOFOLLOW)
        return path_argument_unfollowed(call, index, path);
    const int64_t result = path_argument(call, index, path);
    return result == 0 && path->text[0] ? path_follow_links(call->task, path) : result;
}

int64_t status_look_up(struct call *call, size_t index, uint64_t flags, struct stat *status)
{
    const struct descriptor *descriptor = descriptor_at(call->process, call->argument[0]);
    struct path path;
    struct stat host;
    int64_t result = named_file(call, index, flags, &path);
    if (result == 0)
        result = HOST(call->kernel, newfstatat, WORD(path.directory), WORD(path.text), WORD(&host),
                      flags);
    if (result == 0 && call->kernel->options.released)
        *status = released_status(call->kernel, &host,
                                  !path.text[0] && descriptor && descriptor->output_stream);
    else if (result == 0)
        *status = as_guest_sees(call->process, &host, path.text[0] && !path.through);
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
    int64_t result = status_look_up(call, index, flags, &status);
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
        status_look_up(call, 1, call->argument[2] & (AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH), &status);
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
        .stx_dev_minor = minor(status.st_dev),
    };
    return copy_out(call, call->argument[4], &extended, sizeof extended);
}

/* Free space changes from moment to moment, so every volume looks half full. */
int64_t sys_statfs(struct call *call)
{
    struct kernel *kernel = call->kernel;
    const uint64_t blocks = GIB(1024) / BLOCK_BYTES;
    struct statfs host;
    struct path path;
    int64_t result = named_file(call, 0, 0, &path);
    if (result == 0)
        result = call->number == SYS_fstatfs
                     ? HOST(kernel, fstatfs, WORD(path.directory), WORD(&host))
                     : HOST(kernel, statfs, WORD(path.text), WORD(&host));
    if (result != 0)
        return result;
    const struct statfs volume = {.f_type = host.f_type,
                                  .f_bsize = BLOCK_BYTES,
                                  .f_frsize = BLOCK_BYTES,
                                  .f_blocks = blocks,
                                  .f_bfree = blocks / 2,
                                  .f_bavail = blocks / 2,
                                  .f_files = blocks,
                                  .f_ffree = blocks / 2,
                                  .f_namelen = host.f_namelen,
                                  .f_flags = host.f_flags};
    return copy_out(call, call->argument[1], &volume, sizeof volume);
}

int64_t sys_utimensat(struct call *call)
{
    struct dates *dates = call->kernel->dates;
    const struct descriptor *descriptor = descriptor_at(call->process, call->argument[0]);
    struct path path = {.directory = descriptor ? descriptor->host : -1};
    bool named = call->argument[1] != 0;
    struct timespec times[2] = {{0, UTIME_NOW}, {0, UTIME_NOW}};
    int64_t result = named ? path_argument(call, 1, &path) : 0;
    if (result == 0 && call->argument[2] != 0)
        result = copy_in(call, call->argument[2], times, sizeof times);
    if (result < 0)
        return result;
    const struct timespec on_host[] = {dates_to_host(dates, times[0]),
                                       dates_to_host(dates, times[1])};
    result = HOST(call->kernel, utimensat, WORD(path.directory), named ? WORD(path.text) : 0,
                  WORD(on_host), call->argument[3]);
    const struct file_id file = change_end(
        call, &(struct file_change){.kind = change_kind_of(call, 0), .path = &path}, result);
    if (result == 0 && times[1].tv_nsec == UTIME_NOW)
        dates_note(dates, file, DATED_CONTENTS);
    else if (result == 0 && times[1].tv_nsec != UTIME_OMIT)
        dates_note_set(dates, file, times[1]);
    return result;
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

    dates_note_listing(kernel->dates, &status);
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
