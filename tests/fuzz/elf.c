/* The ELF loader. */
#include "loader/elf.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    static struct memory *memory;
    g_autoptr(GBytes) contents = g_bytes_new(bytes, size);
    struct elf_image image;
    memory = memory ? memory : memory_create(false, NULL);
    elf_load(memory, "input", contents, MIB(4), GIB(1), &image, NULL);
    memory_unmap(memory, (struct range){0, GUEST_LIMIT});
    return 0;
}
