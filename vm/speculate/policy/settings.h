/* vm/speculate/policy/settings.h - tables of named numbers that the user may change. */
#ifndef ASCVM_VM_SPECULATE_POLICY_SETTINGS_H
#define ASCVM_VM_SPECULATE_POLICY_SETTINGS_H

#include <glib.h>
#include <stdbool.h>

struct named_number {
    const char *name; /* NULL ends a table */
    double least, most;
    const char *reason;
};

/* Sets `values[i]` for each NAME=VALUE in a list that names `table[i]`. `option` is for messages.
 */
bool settings_parse(const char *option, const struct named_number *table, const char *list,
                    double *values, GError **error);

#endif
