/* vm/linux/unlisted.h - keeps files out of the guest's directory listings. What the cache's files
 * hold depends on speculation, so a guest that walks the tree must not come across them. */
#ifndef ASCVM_VM_LINUX_UNLISTED_H
#define ASCVM_VM_LINUX_UNLISTED_H

#include <stddef.h>
#include <stdint.h>

/* getdents64 without the entries at these absolute `paths`, which end with NULL. Returns the size,
 * or minus an errno. */
int64_t list_without(char *const *paths, int directory, uint8_t *entries, size_t room);

#endif
