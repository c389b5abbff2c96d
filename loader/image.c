#include "loader/image.h"

#include "state/failure.h"

#include <gelf.h>
#include <string.h>

enum { HEADER_MAGIC = 0x1badb002, LOADER_MAGIC = 0x2badb002, HEADER_HAS_ADDRESSES = 1 << 16 };
enum { INFO_ADDRESS = 0x9000, MAP_ADDRESS = INFO_ADDRESS + 128, TEXT_ADDRESS = INFO_ADDRESS + 256 };
enum { LOW_MEMORY_BYTES = 0x9fc00, LONGEST_COMMAND_LINE = 2048 };

struct header {
    uint32_t magic, flags, checksum;
    uint32_t own_address, load_start, load_end, bss_end, entry;
};

struct loading {
    struct state *state;
    const uint8_t *bytes;
    size_t size;
    uint64_t ram_bytes;
    struct range extent;
};

static bool find_header(const uint8_t *bytes, size_t size, struct header *header, size_t *offset)
{
    for (*offset = 0;
         *offset + offsetof(struct header, own_address) <= MIN(size, MULTIBOOT_SEARCH_BYTES);
         *offset += 4) {
        memset(header, 0, sizeof *header);
        memcpy(header, bytes + *offset, MIN(sizeof *header, size - *offset));
        if (header->magic == HEADER_MAGIC && header->magic + header->flags + header->checksum == 0)
            return true;
    }
    return false;
}

bool image_is_multiboot(const uint8_t *bytes, size_t size)
{
    return find_header(bytes, size, &(struct header){0}, &(size_t){0});
}

/* Returns what is wrong, or NULL. */
static const char *load_segment(struct loading *loading, const GElf_Phdr *segment)
{
    struct memory *memory = loading->state->memory;
    if (segment->p_filesz > segment->p_memsz ||
        (segment->p_filesz > 0 && (segment->p_offset > loading->size ||
                                   segment->p_filesz > loading->size - segment->p_offset)))
        return "a segment is truncated or malformed; copy or build it again";
    if (segment->p_paddr > loading->ram_bytes ||
        segment->p_memsz > loading->ram_bytes - segment->p_paddr)
        return "a segment lies beyond the machine's memory; link it lower, or raise --memory-limit";
    const struct range pages = {page_floor(segment->p_paddr),
                                page_ceiling(segment->p_paddr + segment->p_memsz)};
    if (loading->extent.end == 0)
        loading->extent = pages;
    bool loaded =
        (segment->p_filesz == 0 ||
         memory_write(memory, segment->p_paddr, loading->bytes + segment->p_offset,
                      segment->p_filesz)) &&
        (segment->p_flags != (PF_R | PF_X) || memory_protect(memory, pages, PAGE_PERMISSIONS));
    return loaded ? NULL : "the host has no memory for it";
}

static const char *load_by_header(struct loading *loading, const struct header *header,
                                  size_t offset)
{
    GElf_Phdr segment = {.p_offset = offset - (header->own_address - header->load_start),
                         .p_paddr = header->load_start};
    segment.p_filesz = header->load_end != 0 ? header->load_end - header->load_start
                                             : loading->size - segment.p_offset;
    segment.p_memsz =
        header->bss_end != 0 ? header->bss_end - header->load_start : segment.p_filesz;
    loading->state->registers.rip = header->entry;
    return load_segment(loading, &segment);
}

static const char *load_elf(struct loading *loading, Elf *elf, bool multiboot)
{
    struct registers *registers = &loading->state->registers;
    GElf_Ehdr header;
    GElf_Phdr segment;
    const char *problem = NULL;
    if (!elf || !gelf_getehdr(elf, &header))
        return "it is not an ELF file; link it as one";
    if ((header.e_machine != EM_X86_64 && header.e_machine != EM_386) || header.e_type != ET_EXEC)
        return "it is not an x86 image with fixed addresses; link it with -static -no-pie";
    registers->mode_bits = multiboot || header.e_machine == EM_386 ? 32 : 64;
    registers->rip = header.e_entry;
    for (int i = 0; i < header.e_phnum && !problem; i++) {
        if (!gelf_getphdr(elf, i, &segment) || segment.p_type == PT_INTERP)
            return "its program headers are malformed, or it is a Linux program; leave out "
                   "--freestanding";
        if (segment.p_type != PT_LOAD || segment.p_memsz == 0)
            continue;
        if (header.e_entry - segment.p_vaddr < segment.p_memsz)
            registers->rip = header.e_entry - segment.p_vaddr + segment.p_paddr;
        problem = load_segment(loading, &segment);
    }
    return problem || loading->extent.end != 0 ? problem : "it has nothing to load; build it again";
}

static void describe_machine(struct state *state, uint64_t ram_bytes, const char *command_line)
{
    const uint32_t high_bytes = (uint32_t)(ram_bytes - MIB(1));
    const uint32_t map[][6] = {{20, 0, 0, LOW_MEMORY_BYTES, 0, 1},
                               {20, MIB(1), 0, high_bytes, 0, 1}};
    const uint32_t with_sizes_text_and_map = 0x45;
    const uint32_t info[13] = {with_sizes_text_and_map, LOW_MEMORY_BYTES >> 10, high_bytes >> 10,
                               [4] = TEXT_ADDRESS,      [11] = sizeof map,      MAP_ADDRESS};
    memory_write(state->memory, INFO_ADDRESS, info, sizeof info);
    memory_write(state->memory, MAP_ADDRESS, map, sizeof map);
    memory_write(state->memory, TEXT_ADDRESS, command_line,
                 strnlen(command_line, LONGEST_COMMAND_LINE));
    state->registers.gpr[RAX] = LOADER_MAGIC;
    state->registers.gpr[RBX] = INFO_ADDRESS;
    state->registers.gpr[RSP] = ram_bytes;
}

bool image_load(struct state *state, const char *path, GBytes *contents, uint64_t ram_bytes,
                const char *command_line, struct range *extent, GError **error)
{
    struct loading loading = {
        state, g_bytes_get_data(contents, NULL), g_bytes_get_size(contents), ram_bytes, {0, 0}};
    struct header header;
    size_t offset = 0;
    const bool multiboot = find_header(loading.bytes, loading.size, &header, &offset);
    elf_version(EV_CURRENT);
    Elf *elf = elf_memory((char *)loading.bytes, loading.size);

    registers_reset(&state->registers);
    state->registers.mode_bits = 32;
    state->registers.privilege = IN_RING_0;
    memory_map(state->memory, (struct range){0, ram_bytes}, PAGE_WRITE);
    describe_machine(state, ram_bytes, command_line);
    const char *problem = multiboot && (header.flags & HEADER_HAS_ADDRESSES)
                              ? load_by_header(&loading, &header, offset)
                              : load_elf(&loading, elf, multiboot);
    elf_end(elf);
    *extent = loading.extent;
    return !problem || fail(error, STATUS_CANNOT_LOAD, "cannot load %s: %s", path, problem);
}
