/* loader/elf.h - puts an x86-64 ELF file into guest memory. */
#ifndef ASCVM_LOADER_ELF_H
#define ASCVM_LOADER_ELF_H

#include "state/memory.h"

struct elf_image {
    struct range extent;
    guest_addr bias; /* added to the addresses in the file */
    guest_addr entry;
    guest_addr program_headers;
    uint64_t program_header_count;
    bool executable_stack;
};

/* Checks the headers. `*interpreter` is NULL for a static program, and else the caller's. */
bool elf_inspect(const char *path, GBytes *contents, char **interpreter, GError **error);

/* The first address from `base` on that is aligned as the segments of a valid file ask. */
guest_addr elf_aligned_base(GBytes *contents, guest_addr base);

/* Loads `contents`, which came from `path`, at `base` if it is position-independent. Fails if the
 * image needs more than `limit_bytes` or overlaps memory that is already mapped. */
bool elf_load(struct memory *memory, const char *path, GBytes *contents, guest_addr base,
              uint64_t limit_bytes, struct elf_image *image, GError **error);

#endif
