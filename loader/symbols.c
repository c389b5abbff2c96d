#include "loader/symbols.h"

#include <fcntl.h>
#include <gelf.h>
#include <glib.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

struct mapping {
    char *path;
    struct range range;
    uint64_t offset;
};

struct symbols {
    GArray *mappings; /* oldest first */
};

/* A search for the symbol with `name`, or else for the one that holds `address`. */
struct query {
    const char *name;
    guest_addr address;
    char *found_name;
    guest_addr found_address;
};

struct symbols *symbols_create(void)
{
    struct symbols *symbols = g_new(struct symbols, 1);
    symbols->mappings = g_array_new(false, false, sizeof(struct mapping));
    return symbols;
}

void symbols_destroy(struct symbols *symbols)
{
    for (guint i = 0; i < symbols->mappings->len; i++)
        g_free(g_array_index(symbols->mappings, struct mapping, i).path);
    g_array_unref(symbols->mappings);
    g_free(symbols);
}

void symbols_add_mapping(struct symbols *symbols, const char *path, struct range range,
                         uint64_t offset)
{
    for (guint i = symbols->mappings->len; i-- > 0;) {
        struct mapping *old = &g_array_index(symbols->mappings, struct mapping, i);
        if (old->range.start >= range.start && old->range.end <= range.end) {
            g_free(old->path);
            g_array_remove_index(symbols->mappings, i);
        }
    }
    struct mapping mapping = {g_strdup(path), range, offset};
    g_array_append_val(symbols->mappings, mapping);
}

/* What was added to the file's addresses when it was mapped. */
static bool find_bias(Elf *elf, const struct mapping *mapping, guest_addr *bias)
{
    GElf_Phdr segment;
    for (int i = 0; gelf_getphdr(elf, i, &segment); i++) {
        if (segment.p_type == PT_LOAD && page_floor(segment.p_offset) == mapping->offset) {
            *bias = mapping->range.start - page_floor(segment.p_vaddr);
            return true;
        }
    }
    return false;
}

static void search_table(Elf *elf, Elf_Scn *section, size_t names, guest_addr bias,
                         struct query *query)
{
    Elf_Data *table = elf_getdata(section, NULL);
    GElf_Sym symbol;
    for (int i = 0; table && gelf_getsym(table, i, &symbol); i++) {
        const char *name = elf_strptr(elf, names, symbol.st_name);
        guest_addr start = symbol.st_value + bias;
        if (!name || !*name || symbol.st_shndx == SHN_UNDEF ||
            GELF_ST_TYPE(symbol.st_info) == STT_TLS || GELF_ST_TYPE(symbol.st_info) == STT_FILE)
            continue;
        bool wanted = query->name ? strcmp(name, query->name) == 0
                                  : query->address - start < MAX(symbol.st_size, 1);
        if (wanted) {
            query->found_name = g_strdup(name);
            query->found_address = start;
            return;
        }
    }
}

static void search_file(const struct mapping *mapping, struct query *query)
{
    int file = open(mapping->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0)
        return;
    elf_version(EV_CURRENT);
    Elf *elf = elf_begin(file, ELF_C_READ, NULL);
    guest_addr bias = 0;
    if (elf && find_bias(elf, mapping, &bias)) {
        GElf_Shdr header;
        for (Elf_Scn *section = elf_nextscn(elf, NULL); section && !query->found_name;
             section = elf_nextscn(elf, section))
            if (gelf_getshdr(section, &header) &&
                (header.sh_type == SHT_SYMTAB || header.sh_type == SHT_DYNSYM))
                search_table(elf, section, header.sh_link, bias, query);
    }
    elf_end(elf);
    close(file);
}

char *symbols_describe(const struct symbols *symbols, guest_addr address)
{
    for (guint i = symbols->mappings->len; i-- > 0;) {
        const struct mapping *mapping = &g_array_index(symbols->mappings, struct mapping, i);
        if (!range_holds(mapping->range, address))
            continue;
        struct query query = {.address = address,
                              .found_address = mapping->range.start - mapping->offset};
        search_file(mapping, &query);
        g_autofree char *name =
            query.found_name ? query.found_name : g_path_get_basename(mapping->path);
        return g_strdup_printf("%s+0x%" PRIx64, name, address - query.found_address);
    }
    return g_strdup("");
}

guest_addr symbols_find(const struct symbols *symbols, const char *name)
{
    struct query query = {.name = name};
    for (guint i = 0; i < symbols->mappings->len && !query.found_name; i++)
        search_file(&g_array_index(symbols->mappings, struct mapping, i), &query);
    g_free(query.found_name);
    return query.found_address;
}
