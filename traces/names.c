#include "traces/names.h"

#include "state/state.h"
#include "traces/items.h"

#include <inttypes.h>
#include <string.h>

struct name {
    guest_addr start;
    uint64_t size;
    const char *text;
};

/* A label without a size can hide the symbol that holds it. */
enum { MOST_LABELS_IN_A_SYMBOL = 8 };

struct names {
    GArray *symbols;
    GArray *files;
    GStringChunk *texts;
    bool sorted;
};

struct names *names_create(void)
{
    struct names names = {g_array_new(false, false, sizeof(struct name)),
                          g_array_new(false, false, sizeof(struct name)),
                          g_string_chunk_new(PAGE_BYTES), true};
    return g_memdup2(&names, sizeof names);
}

void names_destroy(struct names *names)
{
    g_array_unref(names->symbols);
    g_array_unref(names->files);
    g_string_chunk_free(names->texts);
    g_free(names);
}

static bool parse_name(struct names *names, json_t *triple, struct name *name)
{
    json_int_t start = 0;
    json_int_t size = 0;
    const char *text = NULL;
    if (json_unpack(triple, "[IIs]", &start, &size, &text) != 0)
        return false;
    *name =
        (struct name){(guest_addr)start, (uint64_t)size, g_string_chunk_insert(names->texts, text)};
    return true;
}

static void remove_within(GArray *list, const struct name *file)
{
    guint kept = 0;
    for (guint i = 0; i < list->len; i++)
        if (g_array_index(list, struct name, i).start - file->start >= file->size)
            g_array_index(list, struct name, kept++) = g_array_index(list, struct name, i);
    g_array_set_size(list, kept);
}

void names_add(struct names *names, const json_t *table)
{
    const json_t *symbols = json_object_get(table, "symbols");
    struct name name;
    if (parse_name(names, json_object_get(table, "file"), &name)) {
        remove_within(names->symbols, &name);
        remove_within(names->files, &name);
        g_array_append_val(names->files, name);
    }
    for (size_t i = 0; i < json_array_size(symbols); i++)
        if (parse_name(names, json_array_get(symbols, i), &name))
            g_array_append_val(names->symbols, name);
    names->sorted = false;
}

json_t *container_symbols(const struct container *container, GError **error)
{
    g_autoptr(json_t) tables = json_array();
    for (size_t i = 0; i < container->chunks->len; i++)
        if (container_chunk(container, i)->type == CHUNK_SYMBOLS &&
            json_array_append_new(tables, container_read_json(container, i, error)) != 0)
            return NULL;
    return g_steal_pointer(&tables);
}

struct names *names_load(const struct container *container, GError **error)
{
    g_autoptr(json_t) tables = container_symbols(container, error);
    if (!tables)
        return NULL;
    struct names *names = names_create();
    for (size_t i = 0; i < json_array_size(tables); i++)
        names_add(names, json_array_get(tables, i));
    return names;
}

static const struct name *name_at(const GArray *list, guest_addr address)
{
    const struct name *items = (const struct name *)(void *)list->data;
    const struct name *found = NULL;
    size_t end = 0;
    for (size_t high = list->len; end < high;) {
        size_t middle = (end + high) / 2;
        if (items[middle].start <= address)
            end = middle + 1;
        else
            high = middle;
    }
    for (size_t i = end - MIN(end, MOST_LABELS_IN_A_SYMBOL); i < end; i++)
        if (address - items[i].start < MAX(items[i].size, 1) && (!found || found->size == 0))
            found = &items[i];
    return found;
}

char *names_describe(struct names *names, guest_addr address)
{
    if (!names->sorted) {
        g_array_sort(names->symbols, compare_addresses);
        g_array_sort(names->files, compare_addresses);
        names->sorted = true;
    }
    const struct name *name = name_at(names->symbols, address);
    name = name ? name : name_at(names->files, address);
    if (!name || address == name->start)
        return g_strdup(name ? name->text : "");
    return g_strdup_printf("%s+0x%" PRIx64, name->text, address - name->start);
}

char *names_place(struct names *names, guest_addr address)
{
    g_autofree char *name = names_describe(names, address);
    return g_strdup(*name ? name : address >= STACK_FLOOR ? "stack" : "heap");
}

static guest_addr find_symbol(const struct names *names, const char *text)
{
    for (guint i = 0; i < names->symbols->len; i++)
        if (strcmp(g_array_index(names->symbols, struct name, i).text, text) == 0)
            return g_array_index(names->symbols, struct name, i).start;
    return 0;
}

guest_addr names_find(struct names *names, const char *text)
{
    char *end = NULL;
    guest_addr address = g_ascii_strtoull(text, &end, 16);
    g_auto(GStrv) parts = g_strsplit(text, "+", 2);
    guest_addr symbol = parts[0] ? find_symbol(names, parts[0]) : 0;
    if (symbol != 0 && !parts[1])
        return symbol;
    if (symbol != 0)
        address = symbol + g_ascii_strtoull(parts[1], &end, 0);
    return *end == '\0' && address >= GUEST_FLOOR && address < GUEST_LIMIT ? address : 0;
}

char *column_name(struct names *names, guest_addr word)
{
    if (!is_register_address(word)) {
        g_autofree char *place = names ? names_place(names, word) : NULL;
        return g_strdup_printf("%s%s0x%" PRIx64, place ? place : "", place ? "@" : "", word);
    }
    g_autofree char *name = registers_name(word - REGISTER_PAGE);
    if (word >= REGISTER_ADDRESS(x87))
        return g_strdup_printf("%s.%" PRIu64, name,
                               (word - REGISTER_ADDRESS(x87)) / sizeof(uint64_t));
    if (word >= REGISTER_ADDRESS(vector))
        return g_strdup_printf("%s.%" PRIu64, name, word % VECTOR_BYTES / sizeof(uint64_t));
    return g_steal_pointer(&name);
}

guest_addr column_address(const char *name)
{
    const char *number = strrchr(name, '@') ? strrchr(name, '@') + 1 : name;
    guint64 address = 0;
    if (g_ascii_strncasecmp(number, "0x", 2) == 0)
        return g_ascii_string_to_unsigned(number + 2, 16, GUEST_FLOOR, GUEST_LIMIT - 1, &address,
                                          NULL) &&
                       address % sizeof(uint64_t) == 0
                   ? address
                   : 0;
    for (size_t word = 0; word < REGISTER_WORDS; word++) {
        g_autofree char *candidate = column_name(NULL, REGISTER_PAGE + word * sizeof(uint64_t));
        if (g_ascii_strcasecmp(name, candidate) == 0)
            return REGISTER_PAGE + word * sizeof(uint64_t);
    }
    return 0;
}
