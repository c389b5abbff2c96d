/* tools/views/watch/terminal.h - the little of ncurses that --watch needs. */
#ifndef ASCVM_TOOLS_VIEWS_WATCH_TERMINAL_H
#define ASCVM_TOOLS_VIEWS_WATCH_TERMINAL_H

#include <glib.h>
#include <stdbool.h>

enum style { STYLE_PLAIN, STYLE_BOLD, STYLE_INVERSE, STYLE_GOOD, STYLE_BAD, STYLE_ACCENT, STYLES };

/* Other keys are their characters. */
enum { NO_KEY = -1, ARROW_LEFT = -2, ARROW_RIGHT = -3, ARROW_UP = -4, ARROW_DOWN = -5, ERASE = -6 };

struct terminal;

/* Fails if TERM names no terminal with a movable cursor. */
bool terminal_check(int file, GError **error);
/* For a process that finds the screen as a dead one left it. */
void terminal_rescue(int file);

/* Takes over the screen. Once for a process. NULL on failure. */
struct terminal *terminal_open(int file);
void terminal_close(struct terminal *terminal);

/* Does not wait. */
int terminal_key(struct terminal *terminal);

/* Starts a blank picture, and gives its size. */
void terminal_begin(struct terminal *terminal, int *rows, int *width);
/* Writes what fits of printable `text` before column `limit`, and returns the next column. */
int terminal_put(struct terminal *terminal, int row, int column, int limit, enum style style,
                 const char *text);
void terminal_show(struct terminal *terminal);

#endif
