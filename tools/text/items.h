/* tools/text/items.h - a trace's items as lines for people. */
#ifndef ASCVM_TOOLS_TEXT_ITEMS_H
#define ASCVM_TOOLS_TEXT_ITEMS_H

#include "traces/names.h"
#include "traces/reader.h"

/* Appends one line, without its end. */
void append_item(GString *text, struct names *names, const struct item *item);
/* "0x401136 main+0x26" */
void append_address(GString *text, struct names *names, guest_addr address);

#endif
