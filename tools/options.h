/* tools/options.h - the command line. */
#ifndef ASCVM_TOOLS_OPTIONS_H
#define ASCVM_TOOLS_OPTIONS_H

#include "vm/vm.h"

#define ASCVM_VERSION "0.1.0"

struct options {
    enum { COMMAND_RUN, COMMAND_HELP, COMMAND_VERSION } command;
    struct vm_options vm;
    const char *stats_path;
    bool summary;
    bool inherit_environment;
    GPtrArray *settings; /* the --env arguments, borrowed from argv */
    char **arguments;    /* the program and its own, within argv */
};

/* `options_free` is due whether or not this succeeds. */
bool options_parse(struct options *options, int argc, char **argv, GError **error);
void options_free(struct options *options);

/* The guest's environment, for g_strfreev. */
char **options_environment(const struct options *options);

void options_print_help(void);

const char *engine_name(enum engine_kind kind);

#endif
