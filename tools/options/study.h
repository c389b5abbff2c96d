/* tools/options/study.h - the command line of a command that studies a program: its own options,
 * those of the guest's world, and the program. */
#ifndef ASCVM_TOOLS_OPTIONS_STUDY_H
#define ASCVM_TOOLS_OPTIONS_STUDY_H

#include "tools/options/table.h"

#include <glib.h>
#include <stdbool.h>

struct study_option {
    struct option_row row;
    const char **target; /* gets the value */
};

struct study_command {
    const char *name;
    const char *summary;
    const struct study_option *options; /* ends with a NULL name */
};

/* Sets the targets, and returns the rest as a command line for `options_parse`, which borrows from
 * argv and ends with NULL. For --help it prints the usage, and returns NULL without an error. */
GPtrArray *study_options_parse(const struct study_command *command, char **argv, GError **error);

#endif
