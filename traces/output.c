#include "traces/output.h"

#include "state/failure.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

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

static bool is_program(const char *path)
{
    char magic[4] = "";
    int file = open(path, O_RDONLY | O_CLOEXEC);
    bool found = read(file, magic, sizeof magic) > 0 &&
                 (memcmp(magic, "\177ELF", 4) == 0 || memcmp(magic, "#!", 2) == 0);
    close(file);
    return found;
}

static int open_replacement(struct output *output, mode_t mode)
{
    char *target = realpath(output->path, NULL);
    if (!target || access(target, W_OK) != 0) {
        free(target);
        return -1;
    }
    g_free(output->path);
    output->path = g_strdup(target);
    output->temporary = g_strconcat(target, ".XXXXXX", NULL);
    free(target);
    return g_mkstemp_full(output->temporary, O_WRONLY | O_CLOEXEC, (int)(mode & ACCESSPERMS));
}

static void release(struct output *output)
{
    g_free(output->name);
    g_free(output->path);
    g_free(output->temporary);
    g_free(output);
}

struct output *output_open(const char *name, GError **error)
{
    struct stat status;
    bool exists = stat(name, &status) == 0;
    bool replaces = exists && S_ISREG(status.st_mode) && !is_same_file(name, "/dev/stdout") &&
                    !is_same_file(name, "/dev/stderr");
    /* As in the slip `--stats prog args`. */
    if (replaces && is_program(name)) {
        fail(error, STATUS_FAILED, "%s is a program; name a file to write first", name);
        return NULL;
    }
    g_autofree char *directory = g_get_current_dir();
    struct output *output = g_new0(struct output, 1);
    output->name = g_strdup(name);
    output->path =
        g_path_is_absolute(name) ? g_strdup(name) : g_build_filename(directory, name, NULL);
    output->created = !exists;
    output->file =
        replaces ? open_replacement(output, status.st_mode)
                 : open(name, O_WRONLY | O_CLOEXEC | (exists ? O_APPEND : O_CREAT), DEFFILEMODE);
    if (output->file >= 0)
        return output;
    output_fail(output, error);
    release(output);
    return NULL;
}

bool output_write(struct output *output, const void *bytes, size_t size, GError **error)
{
    for (size_t done = 0; done < size;) {
        ssize_t part =
            TEMP_FAILURE_RETRY(write(output->file, (const char *)bytes + done, size - done));
        if (part < 0)
            return output_fail(output, error);
        done += (size_t)part;
    }
    return true;
}

bool output_commit(struct output *output, GError **error)
{
    int file = output->file;
    bool done = !output->temporary || fsync(file) == 0;
    output->file = -1;
    done = close(file) == 0 && done &&
           (!output->temporary || rename(output->temporary, output->path) == 0);
    if (done) {
        release(output);
        return true;
    }
    output_fail(output, error);
    output_abandon(output);
    return false;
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
    close(output->file);
    if (output->temporary || output->created)
        unlink(output->temporary ? output->temporary : output->path);
    release(output);
}
