#include "loader/isa_level.h"

#include <elf.h>
#include <string.h>

/* Linkers put the properties in the first page, after the headers. */
static uint32_t needed_in_properties(const struct memory *memory, guest_addr image,
                                     const Elf64_Phdr *segment)
{
    struct {
        uint32_t type, size, value;
    } property;
    const guest_addr note = image + segment->p_offset;
    const uint64_t size = MIN(segment->p_filesz, PAGE_BYTES);
    for (uint64_t at = sizeof(Elf64_Nhdr) + sizeof ELF_NOTE_GNU;
         at < size && memory_read(memory, note + at, &property, sizeof property);
         at += sizeof(uint64_t) + (property.size + UINT64_C(7)) / 8 * 8)
        if (property.type == GNU_PROPERTY_X86_ISA_1_NEEDED)
            return property.value;
    return 0;
}

/* A bit for each level, from the baseline up. */
static uint32_t needed_by_image(const struct memory *memory, guest_addr image)
{
    Elf64_Ehdr header;
    Elf64_Phdr segment;
    if (!memory_read(memory, image, &header, sizeof header) ||
        memcmp(header.e_ident, ELFMAG, SELFMAG) != 0)
        return 0;
    for (uint64_t i = 0;
         i < header.e_phnum &&
         memory_read(memory, image + header.e_phoff + i * sizeof segment, &segment, sizeof segment);
         i++)
        if (segment.p_type == PT_GNU_PROPERTY)
            return needed_in_properties(memory, image, &segment);
    return 0;
}

unsigned isa_level_needed(const struct memory *memory)
{
    uint32_t levels = 0;
    for (guint i = 0; i < memory->mapped->len; i++) {
        const struct range range = g_array_index(memory->mapped, struct range, i);
        for (guest_addr page = range.start; page < range.end; page += PAGE_BYTES)
            if ((memory_page_flags(memory, page) & (PAGE_FILLED | PAGE_SHARED)) == PAGE_FILLED)
                levels |= needed_by_image(memory, page);
    }
    return levels == 0 ? 0 : g_bit_storage(levels);
}
