#include "loader/stack.h"

#include "state/failure.h"

#include <elf.h>
#include <string.h>

/* Pointers fill the lower half of the area and strings the upper. */
#define HALF_BYTES (ARGUMENT_AREA_BYTES / 2)

struct builder {
    GArray *words;
    GByteArray *strings;
    guest_addr strings_address;
};

static void add_word(struct builder *builder, uint64_t word)
{
    g_array_append_val(builder->words, word);
}

static guest_addr add_bytes(struct builder *builder, const void *bytes, size_t size)
{
    guest_addr address = builder->strings_address + builder->strings->len;
    g_byte_array_append(builder->strings, bytes, (guint)size);
    return address;
}

static guest_addr add_string(struct builder *builder, const char *text)
{
    return add_bytes(builder, text, strlen(text) + 1);
}

static void add_strings(struct builder *builder, char *const *strings)
{
    for (; *strings; strings++)
        add_word(builder, add_string(builder, *strings));
    add_word(builder, 0);
}

bool stack_build(struct memory *memory, guest_addr stack_pointer, const struct start_data *start,
                 GError **error)
{
    g_autoptr(GArray) words = g_array_new(false, false, sizeof(uint64_t));
    g_autoptr(GByteArray) strings = g_byte_array_new();
    struct builder builder = {words, strings, stack_pointer + HALF_BYTES};

    guest_addr random = add_bytes(&builder, start->random, sizeof start->random);
    guest_addr platform = add_string(&builder, "x86_64");
    add_word(&builder, g_strv_length((char **)start->arguments));
    add_strings(&builder, start->arguments);
    add_strings(&builder, start->environment);
    const uint64_t auxiliary[][2] = {
        {AT_HWCAP, start->hardware_capabilities},
        {AT_PAGESZ, PAGE_BYTES},
        {AT_CLKTCK, 100},
        {AT_PHDR, start->program->program_headers},
        {AT_PHENT, sizeof(Elf64_Phdr)},
        {AT_PHNUM, start->program->program_header_count},
        {AT_BASE, start->interpreter_base},
        {AT_FLAGS, 0},
        {AT_ENTRY, start->program->entry},
        {AT_UID, start->user_id},
        {AT_EUID, start->user_id},
        {AT_GID, start->group_id},
        {AT_EGID, start->group_id},
        {AT_SECURE, 0},
        {AT_RANDOM, random},
        {AT_EXECFN, add_string(&builder, start->path)},
        {AT_PLATFORM, platform},
        {AT_NULL, 0},
    };
    g_array_append_vals(words, auxiliary, 2 * G_N_ELEMENTS(auxiliary));

    size_t word_bytes = words->len * sizeof(uint64_t);
    if (word_bytes > HALF_BYTES || strings->len > HALF_BYTES ||
        !memory_write(memory, stack_pointer, words->data, word_bytes) ||
        !memory_write(memory, builder.strings_address, strings->data, strings->len))
        return fail(error, STATUS_CANNOT_LOAD,
                    "the arguments and environment exceed 4 MiB; pass fewer of them");
    return true;
}
