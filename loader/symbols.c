#include "loader/symbols.h"

#include <fcntl.h>
#include <gelf.h>
#include <string.h>
#include <unistd.h>

/* Both keep a table within a chunk. */
enum { SYMBOLS_PER_TABLE = 8192, LONGEST_NAME = 1024 };

struct mapping {
    char *path;
    struct range range;
    uint64_t offset;
};

struct symbols {
    GArray *unread; /* mappings, oldest first */
    json_t *tables;
    bool reads_files;
    struct names *names;
    size_t tables_named;
};

static void clear_mapping(gpointer mapping)
{
    g_free(((struct mapping *)mapping)->path);
}

struct symbols *symbols_create(json_t *tables)
{
    struct symbols symbols = {g_array_new(false, false, sizeof(struct mapping)),
                              tables ? json_incref(tables) : json_array(), !tables, names_create(),
                              0};
    g_array_set_clear_func(symbols.unread, clear_mapping);
    return g_memdup2(&symbols, sizeof symbols);
}

struct symbols *symbols_copy(const struct symbols *original)
{
    g_autoptr(json_t) tables = json_copy(original->tables);
    struct symbols *symbols = symbols_create(tables);
    symbols->reads_files = original->reads_files;
    for (guint i = 0; i < original->unread->len; i++) {
        const struct mapping *mapping = &g_array_index(original->unread, struct mapping, i);
        symbols_add_mapping(symbols, mapping->path, mapping->range, mapping->offset);
    }
    return symbols;
}

void symbols_destroy(struct symbols *symbols)
{
    g_array_unref(symbols->unread);
    json_decref(symbols->tables);
    names_destroy(symbols->names);
    g_free(symbols);
}

void symbols_add_mapping(struct symbols *symbols, const char *path, struct range range,
                         uint64_t offset)
{
    for (guint i = symbols->unread->len; i-- > 0;) {
        const struct mapping *old = &g_array_index(symbols->unread, struct mapping, i);
        if (old->range.start >= range.start && old->range.end <= range.end)
            g_array_remove_index(symbols->unread, i);
    }
    if (symbols->reads_files)
        g_array_append_vals(symbols->unread, &(struct mapping){g_strdup(path), range, offset}, 1);
}

static json_t *triple(guest_addr start, uint64_t size, const char *name)
{
    g_autofree char *valid = g_utf8_make_valid(name, (gssize)strnlen(name, LONGEST_NAME));
    return json_pack("[IIs]", (json_int_t)start, (json_int_t)size, valid);
}

static void add_symbol(json_t *tables, json_t *symbol)
{
    json_t *list = json_object_get(json_array_get(tables, json_array_size(tables) - 1), "symbols");
    if (json_array_size(list) < SYMBOLS_PER_TABLE)
        json_array_append_new(list, symbol);
    else
        json_array_append_new(tables, json_pack("{s[o]}", "symbols", symbol));
}

/* What was added to the file's addresses when it was mapped. */
static bool find_bias(Elf *elf, const struct mapping *mapping, guest_addr *bias)
{
    GElf_Phdr segment;
    for (int i = 0; gelf_getphdr(elf, i, &segment); i++) {
        if (segment.p_type == PT_LOAD &&
            (mapping->offset == FIRST_SEGMENT || page_floor(segment.p_offset) == mapping->offset)) {
            *bias = mapping->range.start - page_floor(segment.p_vaddr);
            return true;
        }
    }
    return false;
}

static void read_section(json_t *tables, Elf *elf, Elf_Scn *section, size_t names, guest_addr bias)
{
    Elf_Data *data = elf_getdata(section, NULL);
    GElf_Sym symbol;
    for (int i = 0; data && gelf_getsym(data, i, &symbol); i++) {
        const char *name = elf_strptr(elf, names, symbol.st_name);
        if (name && *name && symbol.st_shndx != SHN_UNDEF && symbol.st_shndx != SHN_ABS &&
            GELF_ST_TYPE(symbol.st_info) != STT_TLS)
            add_symbol(tables, triple(symbol.st_value + bias, symbol.st_size, name));
    }
}

static void read_file(json_t *tables, const struct mapping *mapping)
{
    g_autofree char *name = g_path_get_basename(mapping->path);
    json_array_append_new(tables, json_pack("{so s[]}", "file",
                                            triple(mapping->range.start,
                                                   mapping->range.end - mapping->range.start, name),
                                            "symbols"));
    int file = open(mapping->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0)
        return;
    elf_version(EV_CURRENT);
    Elf *elf = elf_begin(file, ELF_C_READ, NULL);
    guest_addr bias = 0;
    if (elf && find_bias(elf, mapping, &bias)) {
        GElf_Shdr header;
        for (Elf_Scn *section = elf_nextscn(elf, NULL); section;
             section = elf_nextscn(elf, section))
            if (gelf_getshdr(section, &header) &&
                (header.sh_type == SHT_SYMTAB || header.sh_type == SHT_DYNSYM))
                read_section(tables, elf, section, header.sh_link, bias);
    }
    elf_end(elf);
    close(file);
}

const json_t *symbols_tables(struct symbols *symbols)
{
    for (guint i = 0; i < symbols->unread->len; i++)
        read_file(symbols->tables, &g_array_index(symbols->unread, struct mapping, i));
    g_array_set_size(symbols->unread, 0);
    return symbols->tables;
}

struct names *symbols_names(struct symbols *symbols)
{
    const json_t *tables = symbols_tables(symbols);
    while (symbols->tables_named < json_array_size(tables))
        names_add(symbols->names, json_array_get(tables, symbols->tables_named++));
    return symbols->names;
}
