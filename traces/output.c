#include "traces/output.h"

#include "state/failure.h"
#include "state/threads.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#define PRIVATE_MODE (S_IRUSR | S_IWUSR)
#define CONTAINER_START "\\x89ASCVM\\r\\n...."
#define JSON_START "\\s*\\{\\s*\"format\":\\s*\\d+,"

enum { SIGNATURE_BYTES = 1 << 14, COPY_BYTES = 1 << 16 };

static const struct {
    const char *noun;
    bool holds_guest_memory;
    const char *signature; /* a regular expression for the file's first bytes */
} kinds[OUTPUT_KINDS] = {
    [OUTPUT_STATISTICS] = {"statistics", false, JSON_START ".*\"manifest\":\\s*\\{\\s*\"ascvm\""},
    [OUTPUT_TRACE] = {"trace", true, CONTAINER_START "\\x01"},
    [OUTPUT_RECORDING] = {"recording", true, CONTAINER_START "\\x02"},
    [OUTPUT_REPORT] = {"report", false, "<!DOCTYPE html>.*<title>ascvm report</title>"},
    [OUTPUT_TIMELINE] = {"timeline", false, "\\{\"traceEvents\":\\[\\n.*\"main run\""},
    [OUTPUT_NPZ] = {"export", true, "PK\\x03\\x04.{26}columns\\.npy"},
    [OUTPUT_CSV] = {"export", true, "instruction,instructions[,\\n]"},
    /* Other programs write models too, with the keys in any order. */
    [OUTPUT_MODEL] = {"model", true,
                      "(\\xef\\xbb\\xbf)?\\s*\\{(?=.*\"program_hash\":)(?=.*\"loop\":)"},
    [OUTPUT_ANALYSIS] = {"analysis", false, JSON_START "\\s*\"basis\":"},
    [OUTPUT_INFERENCE] = {"inference", false, JSON_START "\\s*\"tolerance\":.*\"exact\":"},
};

bool is_same_file(const char *a, const char *b)
{
    struct stat first;
    struct stat second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && S_ISREG(first.st_mode) &&
           first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

bool output_fail(const struct output *output, GError **error)
{
    return fail(error, STATUS_FAILED, "cannot write %s: %s; %s", output->name, g_strerror(errno),
                errno == ENOSPC || errno == EDQUOT || errno == EFBIG ? "make room, or write less"
                                                                     : "choose another file");
}

static bool starts_like(const char *signature, const char *bytes, ssize_t size)
{
    g_autoptr(GRegex) regex =
        g_regex_new(signature, G_REGEX_RAW | G_REGEX_DOTALL | G_REGEX_ANCHORED, 0, NULL);
    return g_regex_match_full(regex, bytes, size, 0, 0, NULL, NULL);
}

/* A slip such as `--stats input prog input` or `-o *.trace` must not cost a file. */
static bool may_replace(const struct output *output, GError **error)
{
    char bytes[SIGNATURE_BYTES];
    const int file = open(output->path, O_RDWR | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (file < 0)
        return errno == ENOENT || output_fail(output, error);
    const ssize_t size = read(file, bytes, sizeof bytes);
    close(file);
    if (size < 0)
        return output_fail(output, error);
    if (size == 0 || starts_like(kinds[output->kind].signature, bytes, size))
        return true;
    if (starts_like("\\x7fELF|#!", bytes, size))
        return fail(error, STATUS_FAILED, "%s is a program; name a file to write first",
                    output->name);
    return fail(error, STATUS_FAILED,
                "%s holds no %s of ascvm's, and was left as it is; name another file, or remove it",
                output->name, kinds[output->kind].noun);
}

/* The last link may lead to a file that does not exist yet. */
static char *follow_links(const char *name)
{
    g_autofree char *here = g_get_current_dir();
    char *path = g_path_is_absolute(name) ? g_strdup(name) : g_build_filename(here, name, NULL);
    char *link = NULL;
    for (int i = 0; i < MAXSYMLINKS && (link = g_file_read_link(path, NULL)); i++) {
        g_autofree char *folder = g_path_get_dirname(path);
        g_free(path);
        path = g_build_filename(g_path_is_absolute(link) ? "/" : folder, link, NULL);
        g_free(link);
    }
    return path;
}

static mode_t mode_of_new(const struct output *output)
{
    return kinds[output->kind].holds_guest_memory ? PRIVATE_MODE : DEFFILEMODE;
}

/* For a file system without O_TMPFILE. Unlinking a file there would not do: NFS and FUSE show it
 * under another name for as long as it is open. */
static int open_elsewhere(void)
{
    const char *const folders[] = {getenv("TMPDIR"), "/var/tmp", "/tmp"};
    int file = -1;
    for (size_t i = 0; i < G_N_ELEMENTS(folders) && file < 0; i++)
        if (folders[i])
            file = open(folders[i], O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, PRIVATE_MODE);
    return file >= 0 ? file : memfd_create("ascvm-output", MFD_CLOEXEC);
}

int output_open_scratch(const struct output *output)
{
    if (!output->path)
        return open_elsewhere();
    g_autofree char *folder = g_path_get_dirname(output->path);
    const int file = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, mode_of_new(output));
    /* Linux has checked the folder's permissions before it gives this error. */
    return file < 0 && errno == EOPNOTSUPP ? open_elsewhere() : file;
}

static bool open_files(struct output *output, GError **error)
{
    const char *name = output->name;
    struct stat status;
    const bool exists = stat(name, &status) == 0;
    if (!exists && errno != ENOENT)
        return output_fail(output, error);
    if (exists && (!S_ISREG(status.st_mode) || status.st_nlink == 0 ||
                   is_same_file(name, "/dev/stdout") || is_same_file(name, "/dev/stderr"))) {
        int *target = S_ISREG(status.st_mode) ? &output->stream : &output->file;
        if ((*target = open(name, O_WRONLY | O_APPEND | O_CLOEXEC | O_NOCTTY)) < 0)
            return output_fail(output, error);
    } else {
        output->path = follow_links(name);
        if (!may_replace(output, error))
            return false;
    }
    if (output->file < 0)
        output->file = output_open_scratch(output);
    return output->file >= 0 || output_fail(output, error);
}

struct output *output_open(const char *name, enum output_kind kind, GError **error)
{
    struct output *output = g_new(struct output, 1);
    *output = (struct output){
        .kind = kind, .name = g_strdup(name), .file = -1, .stream = -1, .holders = 1};
    if (open_files(output, error))
        return output;
    output_abandon(output);
    return NULL;
}

static bool write_all(int file, const char *bytes, size_t size)
{
    ssize_t part = 0;
    for (size_t done = 0; done < size && part >= 0; done += (size_t)part)
        part = TEMP_FAILURE_RETRY(write(file, bytes + done, size - done));
    return part >= 0;
}

bool output_write(struct output *output, const void *bytes, size_t size, GError **error)
{
    return write_all(output->file, bytes, size) || output_fail(output, error);
}

static bool copy_all(int from, int to)
{
    char bytes[COPY_BYTES];
    ssize_t part = 0;
    for (off_t done = 0; (part = pread(from, bytes, sizeof bytes, done)) > 0; done += part)
        if (!write_all(to, bytes, (size_t)part))
            return false;
    return part == 0;
}

/* The file that is replaced keeps its owner, if we may give one, and its contents across a crash.
 */
static bool prepare_to_replace(const struct output *output, int file)
{
    struct stat old;
    if (stat(output->path, &old) != 0)
        return true;
    (void)!fchown(file, old.st_uid, old.st_gid);
    if (!kinds[output->kind].holds_guest_memory)
        fchmod(file, old.st_mode & ACCESSPERMS);
    return fsync(file) == 0;
}

static bool link_as(int file, const char *path)
{
    g_autofree char *source = g_strdup_printf("/proc/self/fd/%d", file);
    return linkat(AT_FDCWD, source, AT_FDCWD, path, AT_SYMLINK_FOLLOW) == 0;
}

static bool copy_as(const struct output *output, const char *path)
{
    const int file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode_of_new(output));
    const bool copied =
        file >= 0 && copy_all(output->file, file) && prepare_to_replace(output, file);
    return file >= 0 && close(file) == 0 && copied;
}

/* Only `rename` replaces a file in one step, and it needs a name to start from. */
static bool give_name(const struct output *output, GError **error)
{
    if (link_as(output->file, output->path))
        return true;
    /* The guest may have put a file of its own there. */
    if (!may_replace(output, error))
        return false;
    if (!prepare_to_replace(output, output->file))
        return output_fail(output, error);
    g_autofree char *folder = g_path_get_dirname(output->path);
    g_autofree char *unique = g_uuid_string_random();
    g_autofree char *temporary = g_strconcat(folder, "/.ascvm-", unique, NULL);
    const sigset_t mask = signals_block();
    const bool done = ((link_as(output->file, temporary) || copy_as(output, temporary)) &&
                       rename(temporary, output->path) == 0) ||
                      output_fail(output, error);
    if (!done)
        unlink(temporary);
    signals_restore(mask);
    return done;
}

struct output *output_hold(struct output *output)
{
    output->holders++;
    return output;
}

bool output_commit(struct output *output, GError **error)
{
    if (--output->holders > 0)
        return true;
    const bool done =
        output->is_abandoned ||
        (output->path ? give_name(output, error)
                      : output->stream < 0 || copy_all(output->file, output->stream) ||
                            output_fail(output, error));
    if (output->file >= 0)
        close(output->file);
    if (output->stream >= 0)
        close(output->stream);
    g_free(output->name);
    g_free(output->path);
    g_free(output);
    return done;
}

bool output_commit_json(struct output *output, const json_t *json, size_t flags, GError **error)
{
    g_autofree char *text = json_dumps(json, flags);
    if (output_write(output, text, strlen(text), error) && output_write(output, "\n", 1, error))
        return output_commit(output, error);
    output_abandon(output);
    return false;
}

void output_abandon(struct output *output)
{
    if (!output)
        return;
    output->is_abandoned = true;
    output_commit(output, NULL);
}

void output_salvage(struct output *output)
{
    output->is_abandoned |= output->path && access(output->path, F_OK) == 0;
    output_commit(output, NULL);
}
