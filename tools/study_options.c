#include "tools/study_options.h"

#include "state/failure.h"

#include <stdio.h>
#include <string.h>

static const struct study_option of_the_run[] = {
    {"--engine", "unicorn|native", NULL, NULL},
    {"--seed", "N", NULL, NULL},
    {"--env", "K=V", NULL, NULL},
    {"--inherit-env", NULL, NULL, NULL},
    {"--cpu", "MODEL", NULL, NULL},
    {"--stack-size", "SIZE", NULL, NULL},
    {"--max-instructions", "N", NULL, NULL},
    {"--memory-limit", "SIZE", NULL, NULL},
    {"--workers", "N", NULL, NULL},
    {NULL, NULL, NULL, NULL},
};

static void print_help(const struct study_command *command)
{
    printf("Usage: ascvm %s [options] [--] PROG [ARGS...]\n\n%s\n\n", command->name,
           command->summary);
    for (const struct study_option *option = command->options; option->name; option++) {
        g_autofree char *usage = g_strjoin(" ", option->name, option->value, NULL);
        printf("  %-25s%s\n", usage, option->meaning);
    }
    printf("\nAs in `ascvm --help`:\n");
    for (const struct study_option *option = of_the_run; option->name; option++)
        printf("  %s %s\n", option->name, option->value ? option->value : "");
}

static const struct study_option *find(const struct study_option *option, const char *text)
{
    const size_t length = strcspn(text, "=");
    while (option->name &&
           (strlen(option->name) != length || strncmp(option->name, text, length) != 0))
        option++;
    return option->name ? option : NULL;
}

/* Takes the option at `*next`, and its value, and moves past them. */
static bool take(const struct study_command *command, char ***next, GPtrArray *rest, GError **error)
{
    char *text = *(*next)++;
    const struct study_option *option = find(command->options, text);
    option = option ? option : find(of_the_run, text);
    if (!option)
        return fail(error, STATUS_FAILED, "%s has no option %.*s; see `ascvm %s --help`",
                    command->name, (int)strcspn(text, "="), text, command->name);
    const char *attached = strchr(text, '=');
    if (option->value && !attached && !**next)
        return fail(error, STATUS_FAILED, "%s needs a value: %s %s", text, text, option->value);
    char *apart = option->value && !attached ? *(*next)++ : NULL;
    if (option->target)
        *option->target = attached ? attached + 1 : apart;
    else
        g_ptr_array_add(rest, text);
    if (!option->target && apart)
        g_ptr_array_add(rest, apart);
    return true;
}

GPtrArray *study_options_parse(const struct study_command *command, char **argv, GError **error)
{
    g_autoptr(GPtrArray) rest = g_ptr_array_new_null_terminated(0, NULL, true);
    char **next = argv + 1;
    g_ptr_array_add(rest, "ascvm");
    while (*next && (*next)[0] == '-' && strcmp(*next, "--") != 0) {
        if (strcmp(*next, "--help") == 0 || strcmp(*next, "-h") == 0) {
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
