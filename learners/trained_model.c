#include "learners/trained_model.h"

#include "learners/stored_form.h"
#include "state/failure.h"

#include <inttypes.h>
#include <string.h>

void trained_model_destroy(struct trained_model *trained)
{
    if (!trained)
        return;
    for (struct trained_word *word = trained->words; word < trained->words + trained->word_count;
         word++) {
        for (size_t field = 0; field < FIELDS; field++)
            g_free(word->fields[field].model);
        g_free(word->column);
    }
    g_free(trained->program_hash);
    g_free(trained);
}

uint64_t trained_model_predict(const struct trained_model *trained, unsigned word,
                               const struct row *row)
{
    uint64_t value = row->words[word];
    for (unsigned i = 0; i < FIELDS; i++) {
        const struct fitted *fitted = &trained->words[word].fields[i];
        if (fitted->learner)
            value =
                with_field(value, field_for(word, i),
                           fitted->learner->predict(
                               fitted->model, &(struct question){row, 0, 1, field_for(word, i)}));
    }
    return value;
}

bool trained_model_fits(const struct trained_model *trained, const char *path,
                        const char *program_hash, GError **error)
{
    return g_ascii_strcasecmp(trained->program_hash, program_hash) == 0 ||
           fail(error, STATUS_FAILED,
                "%s is a model for another binary: it has hash %s, and this program %s; trace this "
                "one, and train again",
                path, trained->program_hash, program_hash);
}

json_t *stored_number(uint64_t value)
{
    return json_sprintf("0x%" PRIx64, value);
}

static void save_model(json_t *object, const struct trained_model *trained,
                       const struct fitted *fitted)
{
    const struct stored_form *form = fitted->learner->stored;
    for (size_t i = 0; form->parameters[i]; i++)
        json_object_set_new(object, form->parameters[i],
                            stored_number(((const uint64_t *)fitted->model)[i]));
    if (form->save)
        form->save(object, trained, fitted->model);
}

static void save_word(json_t *list, const struct trained_model *trained,
                      const struct trained_word *word)
{
    static const char *const parts[FIELDS] = {"low", "high", "whole"};
    if (word->kind != TRAINED_FIXED)
        json_array_append_new(list, json_pack("{ss ss}", "column", word->column, "learner",
                                              word->kind == TRAINED_ONLINE ? "online" : "carried"));
    for (size_t i = 0; i < FIELDS; i++) {
        if (!word->fields[i].learner)
            continue;
        json_t *object = json_pack("{ss ss ss}", "column", word->column, "part", parts[i],
                                   "learner", word->fields[i].learner->name);
        save_model(object, trained, &word->fields[i]);
        json_array_append_new(list, object);
    }
}

json_t *trained_model_to_json(const struct trained_model *trained)
{
    json_t *words = json_array();
    for (unsigned i = 0; i < trained->word_count; i++)
        save_word(words, trained, &trained->words[i]);
    return json_pack("{si ss so sI sI so}", "format", MODEL_FORMAT, "program_hash",
                     trained->program_hash, "loop", stored_number(trained->head), "period",
                     (json_int_t)trained->period, "unit_instructions",
                     (json_int_t)trained->unit_instructions, "words", words);
}
