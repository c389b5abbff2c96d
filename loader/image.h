#ifndef ASCVM_LOADER_IMAGE_H
#define ASCVM_LOADER_IMAGE_H

/* loader/image.h - puts a freestanding ELF image into a machine's physical memory. */
#include "state/state.h"

enum { MULTIBOOT_SEARCH_BYTES = 8192 };

bool image_is_multiboot(const uint8_t *bytes, size_t size);

/* Maps `ram_bytes` from address 0, and sets the registers as a boot loader leaves them: in 32-bit
 * mode for a Multiboot or 32-bit image, else in 64-bit mode. `extent` is set to the first segment.
 */
bool image_load(struct state *state, const char *path, GBytes *contents, uint64_t ram_bytes,
                const char *command_line, struct range *extent, GError **error);

#endif
