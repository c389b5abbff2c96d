/* tools/views/watch/screen.h - lays a frame out on the terminal. Colour only repeats what text
 * says. */
#ifndef ASCVM_TOOLS_VIEWS_WATCH_SCREEN_H
#define ASCVM_TOOLS_VIEWS_WATCH_SCREEN_H

#include "tools/views/watch/frame.h"
#include "tools/views/watch/terminal.h"

/* `status` says how it is being played, and `keys` is the bottom line. */
void screen_draw(struct terminal *terminal, const struct setting *setting,
                 const struct frame *frame, const char *status, const char *keys);

#endif
