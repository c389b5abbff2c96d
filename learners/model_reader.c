/* learners/model_reader.c - reads a model file, which other programs or people may have written.
 */
#include "learners/registry.h"
#include "learners/stored_form.h"
#include "state/failure.h"
#include "traces/names.h"

#include <errno.h>
#include <math.h>
#include <string.h>
#include <sys/stat.h>

#define LARGEST_FILE MIB(64)
#define LARGEST_MODELS MIB(256)

struct model_reader {
    struct trained_model *trained;
    const char *path;
    const char *column;    /* the one being read, or NULL */
    struct fitted *fitted; /* the one being read */
    uint64_t model_bytes;
    GError **error;
};

bool reader_refuse(struct model_reader *reader, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *problem = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autofree char *place =
        reader->column ? g_strdup_printf("in the word '%s', ", reader->column) : g_strdup("");
    return fail(reader->error, STATUS_FAILED, "%s is not a valid model: %s%s; see docs/formats.md",
                reader->path, place, problem);
}

bool stored_is_text(const json_t *json, const char *text)
{
    return json_is_string(json) && g_ascii_strcasecmp(json_string_value(json), text) == 0;
}

bool stored_to_number(const json_t *json, uint64_t *value)
{
    const char *text = json_string_value(json);
    double real = json_real_value(json);
    if (text) {
        bool hexadecimal = g_ascii_strncasecmp(text, "0x", 2) == 0;
        return g_ascii_string_to_unsigned(text + (hexadecimal ? 2 : 0), hexadecimal ? 16 : 10, 0,
                                          UINT64_MAX, value, NULL);
    }
    if (json_is_real(json) && fabs(real) < 0x1p53 && real == trunc(real))
        *value = (uint64_t)(int64_t)real;
    else if (json_is_integer(json) || json_is_boolean(json))
        *value = json_is_true(json) ? 1 : (uint64_t)json_integer_value(json);
    else
        return false;
    return true;
}

bool reader_number(struct model_reader *reader, const json_t *object, const char *key,
                   uint64_t *value)
{
    return stored_to_number(json_object_get(object, key), value) ||
           reader_refuse(reader, "'%s' must be a whole number, or a string such as \"0x10\"", key);
}

bool stored_is_below(const json_t *json, uint64_t limit, uint64_t *value)
{
    return stored_to_number(json, value) && *value < limit;
}

/* Adds the column's word if need be. */
bool reader_find_word(struct model_reader *reader, const char *column, unsigned *index)
{
    struct trained_model *trained = reader->trained;
    guest_addr address = column ? column_address(column) : 0;
    if (address == 0)
        return reader_refuse(reader, "'%s' is not the name of a column", column ? column : "");
    for (*index = 0; *index < trained->word_count; ++*index)
        if (trained->words[*index].address == address)
            return true;
    if (trained->word_count == ROW_WORDS)
        return reader_refuse(reader, "it uses more than %d columns", ROW_WORDS);
    trained->words[trained->word_count++] =
        (struct trained_word){.address = address, .column = g_strdup(column)};
    return true;
}

void *reader_allocate(struct model_reader *reader, size_t size)
{
    reader->model_bytes += size;
    if (reader->model_bytes > LARGEST_MODELS) {
        reader_refuse(reader, "its predictors would take more than 256 MiB");
        return NULL;
    }
    reader->fitted->model_bytes = size;
    return reader->fitted->model = g_malloc0(size);
}

static bool read_parameters(struct model_reader *reader, const json_t *object,
                            const struct learner *learner)
{
    const char *const *names = learner->stored->parameters;
    uint64_t *values = reader_allocate(reader, learner->model_bytes);
    for (size_t i = 0; values && names[i]; i++)
        if (!reader_number(reader, object, names[i], &values[i]))
            return false;
    return values != NULL;
}

static bool read_model(struct model_reader *reader, const json_t *object, struct field field,
                       struct fitted *fitted)
{
    const struct learner *learner = fitted->learner;
    reader->fitted = fitted;
    if (!learner->stored)
        return reader_refuse(reader,
                             "'%s' needs the run's own history, so its learner must be \"online\"",
                             learner->name);
    if (!(learner->stored->load ? learner->stored->load(reader, object, field)
                                : read_parameters(reader, object, learner)))
        return false;
    const char *flaw = learner->flaw ? learner->flaw(fitted->model) : NULL;
    return !flaw || reader_refuse(reader, "%s", flaw);
}

static bool read_word(struct model_reader *reader, const json_t *object)
{
    const json_t *name = json_object_get(object, "learner");
    const json_t *part = json_object_get(object, "part");
    unsigned field = stored_is_text(part, "low")    ? LOW_HALF
                     : stored_is_text(part, "high") ? HIGH_HALF
                                                    : WHOLE;
    const char *column = json_string_value(json_object_get(object, "column"));
    unsigned index = 0;
    reader->column = NULL;
    if (!reader_find_word(reader, column, &index))
        return false;
    reader->column = column;

    struct trained_word *word = &reader->trained->words[index];
    if (part && field == WHOLE && !stored_is_text(part, "whole"))
        return reader_refuse(reader, "'part' must be \"whole\", \"low\" or \"high\"");
    if (word->kind == TRAINED_CARRIED || word->fields[field].learner ||
        word->fields[WHOLE].learner ||
        (word->kind == TRAINED_FIXED &&
         (field == WHOLE || stored_is_text(name, "online") || stored_is_text(name, "carried"))))
        return reader_refuse(reader, "it has two predictors for the same bits");
    if (stored_is_text(name, "online") || stored_is_text(name, "carried")) {
        word->kind = stored_is_text(name, "online") ? TRAINED_ONLINE : TRAINED_CARRIED;
        return true;
    }
    word->fields[field].learner =
        json_is_string(name) ? learner_named(json_string_value(name)) : NULL;
    if (!word->fields[field].learner)
        return reader_refuse(reader,
                             "'learner' must name a learner, or be \"online\" or \"carried\"");
    word->kind = TRAINED_FIXED;
    return read_model(reader, object, field_for(index, field), &word->fields[field]);
}

static bool read_trained_model(struct model_reader *reader, const json_t *json)
{
    struct trained_model *trained = reader->trained;
    const json_t *words = json_object_get(json, "words");
    uint64_t format = 0;
    if (!stored_to_number(json_object_get(json, "format"), &format) || format == 0 ||
        !json_is_array(words))
        return reader_refuse(reader, "it lacks 'format' or 'words'");
    if (format > MODEL_FORMAT)
        return fail(reader->error, STATUS_FAILED,
                    "%s has a newer format than version %d; use a newer ascvm", reader->path,
                    MODEL_FORMAT);
    trained->program_hash = g_strdup(json_string_value(json_object_get(json, "program_hash")));
    if (!trained->program_hash)
        return reader_refuse(reader, "it lacks 'program_hash'");
    if (!stored_is_below(json_object_get(json, "loop"), GUEST_LIMIT, &trained->head) ||
        trained->head < GUEST_FLOOR)
        return reader_refuse(reader, "'loop' must be the address of a loop's head");
    if (!stored_is_below(json_object_get(json, "period"), UINT32_MAX, &trained->period) ||
        trained->period == 0)
        return reader_refuse(reader, "'period' must be a number of arrivals from 1 on");
    if (json_object_get(json, "unit_instructions") &&
        !stored_is_below(json_object_get(json, "unit_instructions"), BIT(40),
                         &trained->unit_instructions))
        return reader_refuse(reader, "'unit_instructions' must be a number of instructions");
    for (size_t i = 0; i < json_array_size(words); i++)
        if (!read_word(reader, json_array_get(words, i)))
            return false;
    /* A half that has no predictor stays as it is. */
    for (struct trained_word *word = trained->words; word < trained->words + trained->word_count;
         word++)
        for (unsigned half = LOW_HALF; half <= HIGH_HALF; half++)
            if (word->fields[!half].learner && !word->fields[half].learner)
                word->fields[half].learner = &last_learner;
    return true;
}

struct trained_model *trained_model_parse(const char *text, size_t size, const char *path,
                                          GError **error)
{
    static const char byte_order_mark[] = "\357\273\277";
    struct model_reader reader = {
        .trained = g_new0(struct trained_model, 1), .path = path, .error = error};
    size_t skipped = size >= strlen(byte_order_mark) &&
                             memcmp(text, byte_order_mark, strlen(byte_order_mark)) == 0
                         ? strlen(byte_order_mark)
                         : 0;
    json_error_t problem;
    g_autoptr(json_t) json =
        json_loadb(text + skipped, size - skipped, JSON_REJECT_DUPLICATES, &problem);
    bool wide = size >= 2 && (memcmp(text, "\377\376", 2) == 0 || memcmp(text, "\376\377", 2) == 0);
    if (json   ? read_trained_model(&reader, json)
        : wide ? reader_refuse(&reader, "it is saved as UTF-16, and must be UTF-8")
               : reader_refuse(&reader, "it is not JSON (line %d: %s)", problem.line, problem.text))
        return reader.trained;
    trained_model_destroy(reader.trained);
    return NULL;
}

struct trained_model *trained_model_load(const char *path, GError **error)
{
    g_autofree char *text = NULL;
    g_autoptr(GError) cause = NULL;
    gsize size = 0;
    struct stat status;
    if (stat(path, &status) != 0)
        fail(error, STATUS_FAILED, "cannot open %s: %s; check the path", path, g_strerror(errno));
    else if (!S_ISREG(status.st_mode) || (uint64_t)status.st_size > LARGEST_FILE)
        fail(error, STATUS_FAILED,
             "%s is not a model, which is a regular file of up to 64 MiB; make one with `ascvm "
             "train`",
             path);
    else if (!g_file_get_contents(path, &text, &size, &cause))
        fail(error, STATUS_FAILED, "%s; check the path", cause->message);
    return text ? trained_model_parse(text, size, path, error) : NULL;
}
