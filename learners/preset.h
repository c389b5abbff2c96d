/* learners/preset.h - predictors for one loop of one program, made before the run.
 * docs/formats.md specifies its file. */
#ifndef ASCVM_LEARNERS_PRESET_H
#define ASCVM_LEARNERS_PRESET_H

#include "learners/learner.h"

#include <glib.h>
#include <jansson.h>

enum preset_kind {
    PRESET_ONLINE, /* learnt in each run, as without a model file */
    PRESET_FIXED,
    PRESET_CARRIED, /* not predictable: a fold or a replay is tried at once */
};

struct preset_word {
    guest_addr address;
    char *column;
    enum preset_kind kind;
    struct fitted fields[FIELDS]; /* the whole, or both halves */
};

struct preset {
    char *program_hash;
    guest_addr head;
    uint64_t period;
    uint64_t unit_instructions; /* 0 if unknown */
    unsigned word_count;
    struct preset_word words[ROW_WORDS];
};

/* Accepts NULL. */
void preset_destroy(struct preset *preset);

/* The next value of a word. One that is not fixed stays as it is. */
uint64_t preset_predict(const struct preset *preset, unsigned word, const struct row *row);

/* Fails unless the model, which came from `path`, is for the program with this hash. */
bool preset_fits(const struct preset *preset, const char *path, const char *program_hash,
                 GError **error);

struct preset *preset_load(const char *path, GError **error);
/* `path` is for messages. */
struct preset *preset_parse(const char *text, size_t size, const char *path, GError **error);
json_t *preset_to_json(const struct preset *preset);

enum { PRESET_FORMAT = 1 };

#endif
