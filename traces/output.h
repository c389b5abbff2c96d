/* traces/output.h - a file being written. It has no name until it is complete, so no guest can come
 * across it, and a process that is killed leaves nothing. */
#ifndef ASCVM_TRACES_OUTPUT_H
#define ASCVM_TRACES_OUTPUT_H

#include <glib.h>
#include <jansson.h>
#include <stdbool.h>

enum output_kind {
    OUTPUT_STATISTICS,
    OUTPUT_TRACE,
    OUTPUT_RECORDING,
    OUTPUT_REPORT,
    OUTPUT_TIMELINE,
    OUTPUT_NPZ,
    OUTPUT_CSV,
    OUTPUT_MODEL,
    OUTPUT_ANALYSIS,
    OUTPUT_INFERENCE,
    OUTPUT_KINDS
};

struct output {
    enum output_kind kind;
    char *name; /* as the user gave it */
    char *path; /* that it will have: absolute, and no symbolic link. NULL if there is none. */
    int file;
    int stream; /* an open file that `file` is appended to at the end; or -1 */
    unsigned holders;
    bool is_abandoned;
};

/* Refuses to replace a file that has contents of another kind. Devices and pipes are written
 * directly. */
struct output *output_open(const char *name, enum output_kind kind, GError **error);
bool output_write(struct output *output, const void *bytes, size_t size, GError **error);
/* Sets `error` from errno, and returns false. */
bool output_fail(const struct output *output, GError **error);
/* Another nameless file, where the output's own is if that can be. -1 with errno set. */
int output_open_scratch(const struct output *output);

/* Adds a holder. The file gets its name only when every holder has committed. */
struct output *output_hold(struct output *output);

/* Each gives the output up. Abandoning leaves whatever was there before, and accepts NULL. */
bool output_commit(struct output *output, GError **error);
bool output_commit_json(struct output *output, const json_t *json, size_t flags, GError **error);
void output_abandon(struct output *output);
/* For an incomplete file that is still of use: commits it unless that would replace another. */
void output_salvage(struct output *output);

/* True if both exist and are one regular file. */
bool is_same_file(const char *a, const char *b);

#endif
