/* The model reader, and whatever it accepts: predicting with it, writing it and reading it back. */
#include "learners/trained_model.h"
#include "traces/container.h"

#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    struct trained_model *trained = trained_model_parse((const char *)bytes, size, "input", NULL);
    struct row row;
    if (!trained)
        return 0;
    for (size_t i = 0; i < ROW_WORDS; i++)
        row.words[i] = (size + i) * UINT64_C(0x9e3779b97f4a7c15);
    for (unsigned word = 0; word < trained->word_count; word++)
        row.words[word] = trained_model_predict(trained, word, &row);
    g_autoptr(json_t) json = trained_model_to_json(trained);
    g_autofree char *text = json_dumps(json, 0);
    trained_model_destroy(trained_model_parse(text, strlen(text), "output", NULL));
    trained_model_destroy(trained);
    return 0;
}
