/* learners/stored_form.h - how a learner's model is written to a model file and read back.
 * docs/formats.md specifies each form. */
#ifndef ASCVM_LEARNERS_STORED_FORM_H
#define ASCVM_LEARNERS_STORED_FORM_H

#include "learners/trained_model.h"

enum { MAX_PARAMETERS = 3 };

struct model_reader;

/* Either the names of the 64-bit numbers that make up the whole model, or the two functions. */
struct stored_form {
    const char *parameters[MAX_PARAMETERS + 1]; /* ends with NULL */
    /* Adds its keys to `object`. `trained` has the names of the columns. */
    void (*save)(json_t *object, const struct trained_model *trained, const void *model);
    /* Gets the model from `reader_allocate`, and fills it. */
    bool (*load)(struct model_reader *reader, const json_t *object, struct field field);
};

/* A string, since JSON's numbers do not hold 64 bits. */
json_t *stored_number(uint64_t value);

bool stored_is_text(const json_t *json, const char *text);
/* A whole number, perhaps written as 3.0, or a string for one that JSON cannot hold. */
bool stored_to_number(const json_t *json, uint64_t *value);
bool stored_is_below(const json_t *json, uint64_t limit, uint64_t *value);

/* Says what is wrong with the file, and returns false. Those below call it when they fail. */
bool reader_refuse(struct model_reader *reader, const char *format, ...) G_GNUC_PRINTF(2, 3);
bool reader_number(struct model_reader *reader, const json_t *object, const char *key,
                   uint64_t *value);
/* The column's index in a row. */
bool reader_find_word(struct model_reader *reader, const char *column, unsigned *index);
/* A zeroed model for the field that is being read, or NULL. */
void *reader_allocate(struct model_reader *reader, size_t size);

#endif
