/* The model reader, and whatever it accepts: predicting with it, writing it and reading it back. */
#include "learners/preset.h"
#include "traces/container.h"

#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    struct preset *preset = preset_parse((const char *)bytes, size, "input", NULL);
    struct row row;
    if (!preset)
        return 0;
    for (size_t i = 0; i < ROW_WORDS; i++)
        row.words[i] = (size + i) * UINT64_C(0x9e3779b97f4a7c15);
    for (unsigned word = 0; word < preset->word_count; word++)
        row.words[word] = preset_predict(preset, word, &row);
    g_autoptr(json_t) json = preset_to_json(preset);
    g_autofree char *text = json_dumps(json, 0);
    preset_destroy(preset_parse(text, strlen(text), "output", NULL));
    preset_destroy(preset);
    return 0;
}
