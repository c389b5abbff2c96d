/* tools/gdb/target.h - the processor's registers, in gdb's terms. */
#ifndef ASCVM_TOOLS_GDB_TARGET_H
#define ASCVM_TOOLS_GDB_TARGET_H

#include "state/registers.h"

#include <glib.h>

/* One walk makes both target.xml and the bytes of a `g` packet, so they cannot disagree. */
void target_describe(const struct registers *registers, bool is_linux, GString *xml,
                     GByteArray *values);

#endif
