/* state/failure.h - problems of the user or the host, returned as GErrors and printed by main. */
#ifndef ASCVM_STATE_FAILURE_H
#define ASCVM_STATE_FAILURE_H

#include <glib.h>
#include <stdbool.h>

/* An error's code is the exit status that it leads to. */
enum failure_status {
    STATUS_LIMIT = 124,
    STATUS_FAILED = 125,
    STATUS_CANNOT_LOAD = 126,
    STATUS_NOT_FOUND = 127,
    STATUS_SIGNAL_BASE = 128,
};

/* Sets `error` and returns false. */
bool fail(GError **error, enum failure_status status, const char *format, ...) G_GNUC_PRINTF(3, 4);

#endif
