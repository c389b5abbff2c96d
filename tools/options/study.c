#include "tools/options/study.h"

#include "state/failure.h"

#include <stdio.h>
#include <string.h>

static const enum option_id of_the_run[] = {
    OPTION_ENGINE,           OPTION_SEED,         OPTION_ENV,
    OPTION_INHERIT_ENV,      OPTION_CPU,          OPTION_STACK_SIZE,
    OPTION_MAX_INSTRUCTIONS, OPTION_MEMORY_LIMIT, OPTION_WORKERS};

static void print_help(const struct study_command *command)
{
    printf("Usage: ascvm %s [options] [--] PROG [ARGS...]\n\n%s\n\n", command->name,
           command->summary);
    for (const struct study_option *option = command->options; option->row.name; option++)
        option_print_row(option->row);
    for (size_t i = 0; i < G_N_ELEMENTS(of_the_run); i++)
        option_print_row(option_rows[of_the_run[i]]);
}

/* Takes the option at `*next`, and its value, and moves past them. */
static bool take(const struct study_command *command, char ***next, GPtrArray *rest, GError **error)
{
    char **start = *next;
    for (const struct study_option *option = command->options; option->row.name; option++)
        if (option_is_named(*start, option->row.name))
            return option_take(option->row, next, option->target, error);
    for (size_t i = 0; i < G_N_ELEMENTS(of_the_run); i++) {
        if (option_find(*start) != of_the_run[i])
            continue;
        const char *value = NULL;
        const bool taken = option_take(option_rows[of_the_run[i]], next, &value, error);
        while (start < *next)
            g_ptr_array_add(rest, *start++);
        return taken;
    }
    return fail(error, STATUS_FAILED, "%s has no option %.*s; see `ascvm %s --help`", command->name,
                (int)strcspn(*start, "="), *start, command->name);
}

GPtrArray *study_options_parse(const struct study_command *command, char **argv, GError **error)
{
    g_autoptr(GPtrArray) rest = g_ptr_array_new_null_terminated(0, NULL, true);
    char **next = argv + 1;
    g_ptr_array_add(rest, "ascvm");
    while (*next && (*next)[0] == '-' && strcmp(*next, "--") != 0) {
        if (option_find(*next) == OPTION_HELP) {
            print_help(command);
            return NULL;
        }
        if (!take(command, &next, rest, error))
            return NULL;
    }
    next += *next && strcmp(*next, "--") == 0;
    if (!*next) {
        fail(error, STATUS_FAILED, "no program was named; see `ascvm %s --help`", command->name);
        return NULL;
    }
    g_ptr_array_add(rest, "--");
    while (*next)
        g_ptr_array_add(rest, *next++);
    return g_steal_pointer(&rest);
}
