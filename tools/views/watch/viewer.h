/* tools/views/watch/viewer.h - the process that owns the terminal during --watch.
 *
 * Being a process of its own, it answers keys while the guest is busy or blocked, and gives the
 * terminal back even if ascvm is killed.
 */
#ifndef ASCVM_TOOLS_VIEWS_WATCH_VIEWER_H
#define ASCVM_TOOLS_VIEWS_WATCH_VIEWER_H

#include "tools/views/watch/frame.h"

struct viewer_files {
    int terminal;
    int frames;     /* a socket with a frame in each packet; its end closes the view */
    int pty_master; /* the master of the pseudo-terminal that the guest has in place of `terminal`
                     */
    int spool;      /* holds what the guest writes there, until the view closes */
};

/* Returns once the run has ended and the view has closed. False if it could not be opened. */
bool viewer_run(struct viewer_files files, const struct setting *setting);

#endif
