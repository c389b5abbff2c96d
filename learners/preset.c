#include "learners/preset.h"

#include "learners/stored_form.h"
#include "state/failure.h"

#include <inttypes.h>
#include <string.h>

void preset_destroy(struct preset *preset)
{
    if (!preset)
        return;
    for (struct preset_word *word = preset->words; word < preset->words + preset->word_count;
         word++) {
        for (size_t field = 0; field < FIELDS; field++)
            g_free(word->fields[field].model);
        g_free(word->column);
    }
    g_free(preset->program_hash);
    g_free(preset);
}

uint64_t preset_predict(const struct preset *preset, unsigned word, const struct row *row)
{
    uint64_t value = row->words[word];
    for (unsigned i = 0; i < FIELDS; i++) {
        const struct fitted *fitted = &preset->words[word].fields[i];
        if (fitted->learner)
            value =
                with_field(value, field_for(word, i),
                           fitted->learner->predict(
                               fitted->model, &(struct question){row, 0, 1, field_for(word, i)}));
    }
    return value;
}

bool preset_fits(const struct preset *preset, const char *path, const char *program_hash,
                 GError **error)
{
    return g_ascii_strcasecmp(preset->program_hash, program_hash) == 0 ||
           fail(error, STATUS_FAILED,
                "%s is a model for another binary: it has hash %s, and this program %s; trace this "
                "one, and train again",
                path, preset->program_hash, program_hash);
}

json_t *stored_number(uint64_t value)
{
    return json_sprintf("0x%" PRIx64, value);
}

static void save_model(json_t *object, const struct preset *preset, const struct fitted *fitted)
{
    const struct stored_form *form = fitted->learner->stored;
    for (size_t i = 0; form->parameters[i]; i++)
        json_object_set_new(object, form->parameters[i],
                            stored_number(((const uint64_t *)fitted->model)[i]));
    if (form->save)
        form->save(object, preset, fitted->model);
}

static void save_word(json_t *list, const struct preset *preset, const struct preset_word *word)
{
    static const char *const parts[FIELDS] = {"low", "high", "whole"};
    if (word->kind != PRESET_FIXED)
        json_array_append_new(list, json_pack("{ss ss}", "column", word->column, "learner",
                                              word->kind == PRESET_ONLINE ? "online" : "carried"));
    for (size_t i = 0; i < FIELDS; i++) {
        if (!word->fields[i].learner)
            continue;
        json_t *object = json_pack("{ss ss ss}", "column", word->column, "part", parts[i],
                                   "learner", word->fields[i].learner->name);
        save_model(object, preset, &word->fields[i]);
        json_array_append_new(list, object);
    }
}

json_t *preset_to_json(const struct preset *preset)
{
    json_t *words = json_array();
    for (unsigned i = 0; i < preset->word_count; i++)
        save_word(words, preset, &preset->words[i]);
    return json_pack("{si ss so sI sI so}", "format", PRESET_FORMAT, "program_hash",
                     preset->program_hash, "loop", stored_number(preset->head), "period",
                     (json_int_t)preset->period, "unit_instructions",
                     (json_int_t)preset->unit_instructions, "words", words);
}
