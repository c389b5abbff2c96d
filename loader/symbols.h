/* loader/symbols.h - names for addresses, for messages and for `--at`. Nothing else uses them. */
#ifndef ASCVM_LOADER_SYMBOLS_H
#define ASCVM_LOADER_SYMBOLS_H

#include "state/address.h"

struct symbols;

struct symbols *symbols_create(void);
void symbols_destroy(struct symbols *symbols);

/* Notes that `range` shows `path` from `offset` on. The file is read only when a name is wanted. */
void symbols_add_mapping(struct symbols *symbols, const char *path, struct range range,
                         uint64_t offset);

/* "main+0x26", or "libc.so.6+0x1234" without a symbol, or "" outside any file. Caller frees. */
char *symbols_describe(const struct symbols *symbols, guest_addr address);

/* The address of a symbol in the files mapped so far, or 0. */
guest_addr symbols_find(const struct symbols *symbols, const char *name);

#endif
