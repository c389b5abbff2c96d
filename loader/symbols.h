/* loader/symbols.h - the symbols of the files that a process has mapped, for people. No run depends
 * on them. */
#ifndef ASCVM_LOADER_SYMBOLS_H
#define ASCVM_LOADER_SYMBOLS_H

#include "traces/names.h"

struct symbols;

/* With `tables`, from a recording, no file is ever read. */
struct symbols *symbols_create(json_t *tables);
struct symbols *symbols_copy(const struct symbols *original);
void symbols_destroy(struct symbols *symbols);

#define FIRST_SEGMENT UINT64_MAX /* as an offset */

/* Notes that `range` shows `path` from `offset` on. The file is read only when a name is wanted. */
void symbols_add_mapping(struct symbols *symbols, const char *path, struct range range,
                         uint64_t offset);

/* Both are borrowed. The JSON array of tables only ever grows. */
const json_t *symbols_tables(struct symbols *symbols);
struct names *symbols_names(struct symbols *symbols);

#endif
