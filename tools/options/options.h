/* tools/options/options.h - the command line of a run or a replay. */
#ifndef ASCVM_TOOLS_OPTIONS_OPTIONS_H
#define ASCVM_TOOLS_OPTIONS_OPTIONS_H

#include "vm/vm.h"

#define ENGINE_VARIABLE "ASCVM_ENGINE"

struct options {
    enum {
        COMMAND_RUN,
        COMMAND_REPLAY,
        COMMAND_HELP,
        COMMAND_VERSION,
        COMMAND_SYSCALLS,
        COMMAND_TUNING
    } command;
    struct vm_options vm; /* owns what is run */
    const char *stats_path;
    /* For extensions. Each text may be NULL. */
    const char *cache, *report_path, *timeline_path, *gdb_socket;
    uint64_t cache_size_bytes; /* 0 if it was not given */
    bool explain, watch;
    enum relaxation { RELAX_NOTHING, RELAX_STALE_READS, RELAX_OUT_OF_ORDER } relax;
    bool summary;
    bool engine_is_chosen; /* by the option or the variable */
    bool inherit_environment;
    uint64_t given;                    /* a bit for each option */
    const char *last_name, *last_path; /* of the last option, if that takes a path; else NULL */
    GPtrArray *settings;               /* the --env arguments, borrowed from argv */
    GString *costs;                    /* the --costs arguments, joined */
    char **arguments;                  /* the program and its own, or the recording; within argv */
};

/* `options_free` is due whether or not this succeeds. */
bool options_parse(struct options *options, int argc, char **argv, GError **error);
void options_free(struct options *options);
/* The last step of `options_parse`. */
bool options_check(const struct options *options, GError **error);

/* Each fills in what is run. A replay keeps the engine and the limit, if they were given. */
bool options_find_program(struct options *options, GError **error);
bool options_take_recording(struct options *options, const struct container *recording,
                            GError **error);

#endif
