/* learners/trained_model.h - predictors for one loop of one program, made before the run.
 * docs/formats.md specifies its file. */
#ifndef ASCVM_LEARNERS_TRAINED_MODEL_H
#define ASCVM_LEARNERS_TRAINED_MODEL_H

#include "learners/learner.h"

#include <glib.h>
#include <jansson.h>

enum trained_kind {
    TRAINED_ONLINE, /* learnt in each run, as without a model file */
    TRAINED_FIXED,
    TRAINED_CARRIED, /* not predictable: a fold or a replay is tried at once */
};

struct trained_word {
    guest_addr address;
    char *column;
    enum trained_kind kind;
    struct fitted fields[FIELDS]; /* the whole, or both halves */
};

struct trained_model {
    char *program_hash;
    guest_addr head;
    uint64_t period;
    uint64_t unit_instructions; /* 0 if unknown */
    unsigned word_count;
    struct trained_word words[ROW_WORDS];
};

/* Accepts NULL. */
void trained_model_destroy(struct trained_model *trained);

/* The next value of a word. One that is not fixed stays as it is. */
uint64_t trained_model_predict(const struct trained_model *trained, unsigned word,
                               const struct row *row);

/* Fails unless the model, which came from `path`, is for the program with this hash. */
bool trained_model_fits(const struct trained_model *trained, const char *path,
                        const char *program_hash, GError **error);

struct trained_model *trained_model_load(const char *path, GError **error);
/* `path` is for messages. */
struct trained_model *trained_model_parse(const char *text, size_t size, const char *path,
                                          GError **error);
json_t *trained_model_to_json(const struct trained_model *trained);

enum { MODEL_FORMAT = 1 };

#endif
