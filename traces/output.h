/* traces/output.h - a file being written, which takes an existing one's place only when complete.
 */
#ifndef ASCVM_TRACES_OUTPUT_H
#define ASCVM_TRACES_OUTPUT_H

#include <glib.h>
#include <jansson.h>
#include <stdbool.h>

struct output {
    char *name;      /* as the user gave it */
    char *path;      /* absolute, since the guest may change the directory */
    char *temporary; /* what is written meanwhile, if `path` exists; else NULL */
    bool created;    /* nothing was at `path` before */
    int file;
};

/* Devices, pipes and ascvm's own streams are written directly. A program is never overwritten. */
struct output *output_open(const char *name, GError **error);
bool output_write(struct output *output, const void *bytes, size_t size, GError **error);
/* Sets `error` from errno, and returns false. */
bool output_fail(const struct output *output, GError **error);

/* Each frees the output. Abandoning leaves whatever was there before, and accepts NULL. */
bool output_commit(struct output *output, GError **error);
bool output_commit_json(struct output *output, const json_t *json, size_t flags, GError **error);
void output_abandon(struct output *output);

/* True if both exist and are one regular file. */
bool is_same_file(const char *a, const char *b);

#endif
