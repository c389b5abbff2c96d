/* traces/names.h - names for the addresses of a run, and for the columns made from its trace. */
#ifndef ASCVM_TRACES_NAMES_H
#define ASCVM_TRACES_NAMES_H

#include "traces/container.h"

/* Linux keeps the stack above this, and nothing else. */
#define STACK_FLOOR (GUEST_LIMIT - GIB(3))

struct names;

struct names *names_create(void);
void names_destroy(struct names *names);
/* Takes a symbol table as docs/formats.md gives it. A file replaces the names that it covers. */
void names_add(struct names *names, const json_t *table);
/* The symbol tables in a trace or a recording, as a JSON array. */
json_t *container_symbols(const struct container *container, GError **error);
/* The same as names. */
struct names *names_load(const struct container *container, GError **error);

/* "main+0x26", or "libc.so.6+0x1234" without a symbol, or "" outside any file. Caller frees. */
char *names_describe(struct names *names, guest_addr address);
/* The same, with "stack" or "heap" in place of nothing. */
char *names_place(struct names *names, guest_addr address);
/* The address of "main+0x26" or of a hexadecimal number, or 0. */
guest_addr names_find(struct names *names, const char *text);

/* A word's name: "rbx", "xmm0.1", or for memory "total@0x404040". The caller frees it. Without
 * `names`, memory is named by its address alone. */
char *column_name(struct names *names, guest_addr word);
/* The reverse, or 0. */
guest_addr column_address(const char *name);

#endif
