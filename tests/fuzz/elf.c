/* The loaders of Linux programs and of freestanding images. */
#include "loader/elf.h"
#include "loader/image.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    static struct memory *memory;
    g_autoptr(GBytes) contents = g_bytes_new(bytes, size);
    struct elf_image image;
    memory = memory ? memory : memory_create(false, NULL);
    elf_load(memory, "input", contents, MIB(4), GIB(1), &image, NULL);
    memory_unmap(memory, (struct range){0, GUEST_LIMIT});
    image_load(&(struct state){.memory = memory}, "input", contents, MIB(8), "input", &image.extent,
               NULL);
    memory_unmap(memory, (struct range){0, GUEST_LIMIT});
    g_autofree char *interpreter = NULL;
    elf_inspect("input", contents, &interpreter, NULL);
    return 0;
}
