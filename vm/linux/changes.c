#include "vm/linux/changes.h"

#include "vm/linux/dates.h"
#include "vm/linux/private_files.h"
#include "vm/linux/recorder.h"

#include <fcntl.h>
#include <unistd.h>

static enum change_kind following_unless(uint64_t stays)
{
    return stays ? CHANGE_LINK_STATUS : CHANGE_STATUS;
}

enum change_kind change_kind_of(const struct call *call, size_t operand)
{
    switch (call->number) {
    case SYS_truncate:
    case SYS_ftruncate:
    case SYS_fallocate:
        return CHANGE_CONTENTS;
    case SYS_chmod:
    case SYS_fchmod:
    case SYS_fchmodat:
    case SYS_chown:
    case SYS_fchown:
    case SYS_setxattr:
    case SYS_fsetxattr:
    case SYS_removexattr:
    case SYS_fremovexattr:
        return CHANGE_STATUS;
    case SYS_lchown:
    case SYS_lsetxattr:
    case SYS_lremovexattr:
        return CHANGE_LINK_STATUS;
    case SYS_fchownat:
        return following_unless(call->argument[4] & AT_SYMLINK_NOFOLLOW);
    case SYS_utimensat:
        return following_unless(call->argument[3] & AT_SYMLINK_NOFOLLOW);
    case SYS_mkdir:
    case SYS_mkdirat:
    case SYS_mknod:
    case SYS_mknodat:
    case SYS_symlink:
    case SYS_symlinkat:
        return CHANGE_CREATES;
    case SYS_link:
    case SYS_linkat:
        return operand == 0 ? CHANGE_NOTHING : CHANGE_LINKS;
    case SYS_rename:
    case SYS_renameat:
    case SYS_renameat2:
        return operand == 0 ? CHANGE_UNLINKS : CHANGE_LINKS;
    case SYS_rmdir:
    case SYS_unlink:
    case SYS_unlinkat:
        return CHANGE_UNLINKS;
    default:
        return CHANGE_NOTHING;
    }
}

/* A replay has no files. */
static bool is_real(const struct call *call, const struct file_change *change)
{
    return change->kind != CHANGE_NOTHING && !call->kernel->host.replay;
}

static bool is_about_name(const struct file_change *change)
{
    return change->kind >= CHANGE_CREATES && change->path->text[0];
}

static struct file_id file_at(int directory, const char *path, bool follows)
{
    struct stat status = {0};
    fstatat(directory, path, &status, AT_EMPTY_PATH | (follows ? 0 : AT_SYMLINK_NOFOLLOW));
    return file_id_of(&status);
}

int64_t change_begin(const struct call *call, struct file_change *change)
{
    const struct path *path = change->path;
    if (is_real(call, change) && call->number == SYS_truncate)
        private_files_follow(call->kernel, file_at(path->directory, path->text, true), false);
    if (!is_real(call, change) || !is_about_name(change))
        return 0;
    if (change->kind != CHANGE_CREATES)
        change->displaced = file_at(path->directory, path->text, false);
    return scratch_name_claim(call->kernel, path) ? 0 : scratch_name_refuse(call->kernel, path);
}

static void note_name(struct dates *dates, const struct file_change *change, struct file_id file)
{
    g_autofree char *name = NULL;
    g_autofree char *parent = path_split(change->path->text, &name);
    dates_note(dates, file_at(change->path->directory, parent, true), DATED_CONTENTS);
    if (change->displaced.inode != 0)
        dates_note_unlinked(dates, change->displaced, name);
    if (file.inode != 0)
        dates_note_linked(dates, file, name);
}

struct file_id change_end(const struct call *call, const struct file_change *change, int64_t result)
{
    struct kernel *kernel = call->kernel;
    const enum change_kind kind = change->kind;
    const struct path *path = change->path;
    if (!is_real(call, change))
        return (struct file_id){0};
    const struct file_id file =
        file_at(path->directory, path->text, kind == CHANGE_CONTENTS || kind == CHANGE_STATUS);
    if (is_about_name(change) && (file.inode == 0 || result < 0))
        scratch_name_release(kernel, path);
    if (result < 0)
        return file;
    dates_advance(kernel->dates);
    if (file.inode != 0)
        dates_note(kernel->dates, file,
                   kind == CHANGE_CREATES    ? DATED_CREATION
                   : kind == CHANGE_CONTENTS ? DATED_CONTENTS
                                             : DATED_STATUS);
    if (is_about_name(change))
        note_name(kernel->dates, change, file);
    /* Some modes of fallocate move all that follows. */
    if (kind == CHANGE_CONTENTS)
        recorder_note_file(kernel->recorder, file,
                           call->number == SYS_fallocate && call->argument[1] > FALLOC_FL_KEEP_SIZE
                               ? (struct range){call->argument[2], UINT64_MAX}
                               : (struct range){0, 0});
    return file;
}

void change_note_write(struct kernel *kernel, const struct descriptor *descriptor,
                       const uint64_t *position, uint64_t size)
{
    if (!descriptor->is_regular)
        return;
    dates_advance(kernel->dates);
    dates_note(kernel->dates, descriptor->file, DATED_CONTENTS);
    if (!recorder_follows(kernel->recorder, descriptor->file))
        return;
    struct stat status = {0};
    fstat(descriptor->host, &status);
    const uint64_t end = fcntl(descriptor->host, F_GETFL) & O_APPEND ? (uint64_t)status.st_size
                         : position                                  ? *position + size
                                    : (uint64_t)lseek(descriptor->host, 0, SEEK_CUR);
    recorder_note_file(kernel->recorder, descriptor->file, (struct range){end - size, end});
}
