/* tools/message.h - ascvm's own words to the user. */
#ifndef ASCVM_TOOLS_MESSAGE_H
#define ASCVM_TOOLS_MESSAGE_H

#include <glib.h>

/* Prints one line on stderr, after "ascvm: ". Paths and symbols come from outside, so whatever a
 * terminal might act on is escaped. */
void say(const char *format, ...) G_GNUC_PRINTF(1, 2);
/* The same on stdout, without the prefix. */
void print_line(const char *format, ...) G_GNUC_PRINTF(1, 2);
void append_printable(GString *line, const char *text);
/* The caller frees it. */
char *printable(const char *text);

#endif
