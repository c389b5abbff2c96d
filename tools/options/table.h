/* tools/options/table.h - the names of a run's options, and the help that is made from them. */
#ifndef ASCVM_TOOLS_OPTIONS_TABLE_H
#define ASCVM_TOOLS_OPTIONS_TABLE_H

#include <glib.h>
#include <stdbool.h>

enum option_id {
    OPTION_ENGINE,
    OPTION_WORKERS,
    OPTION_PLAIN,
    OPTION_STATS,
    OPTION_SUMMARY,
    OPTION_VERIFY,
    OPTION_SEED,
    OPTION_ENV,
    OPTION_INHERIT_ENV,
    OPTION_CPU,
    OPTION_CLOCK,
    OPTION_STACK_SIZE,
    OPTION_FREESTANDING,
    OPTION_STRACE,
    OPTION_MAX_INSTRUCTIONS,
    OPTION_MEMORY_LIMIT,
    OPTION_CACHE_LIMIT,
    OPTION_AT,
    OPTION_PERIOD,
    OPTION_LEARNER,
    OPTION_LOCKSTEP,
    OPTION_POLICY,
    OPTION_TUNE,
    OPTION_SIMULATE,
    OPTION_COSTS,
    OPTION_ABLATE,
    OPTION_MODEL,
    OPTION_RECORD,
    OPTION_TRACE,
    OPTION_TRACE_LEVEL,
    OPTION_TRACE_START,
    OPTION_TRACE_RECORDS,
    OPTION_TRACKED,
    OPTION_CACHE,
    OPTION_CACHE_SIZE,
    OPTION_EXPLAIN,
    OPTION_WATCH,
    OPTION_REPORT,
    OPTION_TIMELINE,
    OPTION_GDB,
    OPTION_RELAX,
    OPTION_SYSCALLS,
    OPTION_HELP,
    OPTION_VERSION,
    OPTION_COUNT
};

struct option_row {
    const char *name;
    const char *value; /* its name in the help; NULL if it takes none */
    const char *meaning;
};

extern const struct option_row option_rows[OPTION_COUNT];

/* True if `argument` is `name`, or `name=VALUE`. */
bool option_is_named(const char *argument, const char *name);
/* OPTION_COUNT if there is none. */
enum option_id option_find(const char *argument);
/* The option that a mistyped one may have meant, or NULL. */
const char *option_resembling(const char *argument);

/* Takes the option at `*next` and its value, and moves past them. `*value` points into argv. */
bool option_take(struct option_row row, char ***next, const char **value, GError **error);

void option_print_row(struct option_row row);
void option_print_help(void);
void option_print_tuning(void);

#endif
