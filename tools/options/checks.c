/* tools/options/checks.c - refuses options that are right one by one, but not together. */
#include "state/failure.h"
#include "tools/options/options.h"
#include "tools/options/table.h"
#include "traces/output.h"

#include <string.h>

static const char *first_given(const struct options *options, uint64_t among)
{
    return options->given & among ? option_rows[__builtin_ctzll(options->given & among)].name
                                  : NULL;
}

static bool check_combinations(const struct options *options, GError **error)
{
    static const struct {
        uint64_t these;
        uint64_t those;
        const char *reason;
    } clashes[] = {
        {BIT(OPTION_SIMULATE), BIT(OPTION_WORKERS),
         "a simulation has a worker on each core but one"},
        {BIT(OPTION_SIMULATE), BIT(OPTION_PLAIN) | BIT(OPTION_TRACKED),
         "that run speculates on nothing"},
        {BIT(OPTION_MODEL), BIT(OPTION_PLAIN) | BIT(OPTION_TRACKED), "that run predicts nothing"},
        {BIT(OPTION_MODEL), BIT(OPTION_AT) | BIT(OPTION_PERIOD),
         "a model has its own loop and period"},
        {BIT(OPTION_CACHE), BIT(OPTION_PLAIN) | BIT(OPTION_TRACKED), "that run uses no cache"},
        {BIT(OPTION_CACHE), BIT(OPTION_SIMULATE), "a simulation must not depend on earlier runs"},
        {BIT(OPTION_RELAX), BIT(OPTION_CACHE),
         "a relaxed run's results must not reach an exact one"},
        {BIT(OPTION_RELAX),
         BIT(OPTION_PLAIN) | BIT(OPTION_TRACKED) | BIT(OPTION_TRACE) | BIT(OPTION_VERIFY) |
             BIT(OPTION_GDB) | BIT(OPTION_RECORD) | BIT(OPTION_SIMULATE) | BIT(OPTION_MODEL),
         "that is for exact runs"},
        {BIT(OPTION_GDB), BIT(OPTION_TRACE) | BIT(OPTION_TRACKED) | BIT(OPTION_WATCH),
         "each takes charge of how the run goes on"},
        {BIT(OPTION_TRACKED), BIT(OPTION_PLAIN) | BIT(OPTION_TRACE),
         "each is a way to run of its own"},
    };
    const char *of_trace = first_given(options, BIT(OPTION_TRACE_LEVEL) | BIT(OPTION_TRACE_START) |
                                                    BIT(OPTION_TRACE_RECORDS));
    const char *of_world =
        first_given(options, BIT(OPTION_SEED) | BIT(OPTION_ENV) | BIT(OPTION_INHERIT_ENV) |
                                 BIT(OPTION_CPU) | BIT(OPTION_MEMORY_LIMIT) | BIT(OPTION_CLOCK) |
                                 BIT(OPTION_STACK_SIZE) | BIT(OPTION_FREESTANDING));
    if (of_trace && !options->vm.trace_path)
        return fail(error, STATUS_FAILED, "%s needs --trace FILE", of_trace);
    if (first_given(options, BIT(OPTION_COSTS)) && !options->vm.speculation.simulates)
        return fail(error, STATUS_FAILED, "--costs needs --simulate N");
    if (of_world && options->command == COMMAND_REPLAY)
        return fail(error, STATUS_FAILED,
                    "%s would change the run, which a replay cannot; record it again", of_world);
    for (size_t i = 0; i < G_N_ELEMENTS(clashes); i++)
        if (first_given(options, clashes[i].these) && first_given(options, clashes[i].those))
            return fail(error, STATUS_FAILED, "%s does not go with %s: %s",
                        first_given(options, clashes[i].these),
                        first_given(options, clashes[i].those), clashes[i].reason);
    return true;
}

/* One file must not be written twice, or written and read. */
static bool check_files(const struct options *options, GError **error)
{
    const char *const paths[] = {options->stats_path,
                                 options->report_path,
                                 options->timeline_path,
                                 options->gdb_socket,
                                 options->cache,
                                 options->vm.trace_path,
                                 options->vm.record_path,
                                 options->vm.model_path,
                                 options->command == COMMAND_REPLAY ? options->arguments[0] : NULL};
    for (size_t i = 0; i < G_N_ELEMENTS(paths); i++) {
        if (g_strcmp0(paths[i], "-") == 0)
            return fail(error, STATUS_FAILED,
                        "'-' does not name a stream here; give a file, or one like /dev/stdout");
        for (size_t j = 0; j < i && paths[i]; j++) {
            g_autofree char *one = g_canonicalize_filename(paths[i], NULL);
            g_autofree char *other = paths[j] ? g_canonicalize_filename(paths[j], NULL) : NULL;
            if (other && (is_same_file(one, other) ||
                          (strcmp(one, other) == 0 && !g_file_test(one, G_FILE_TEST_EXISTS))))
                return fail(error, STATUS_FAILED,
                            "%s is named for two purposes; choose another file for one", paths[i]);
        }
    }
    return true;
}

/* As in `--stats ./script input`, which would write the statistics over the script. */
static bool check_program(const struct options *options, GError **error)
{
    const char *name = options->arguments[0];
    g_autofree char *program = name ? g_find_program_in_path(name) : NULL;
    g_autofree char *taken = options->last_path ? g_find_program_in_path(options->last_path) : NULL;
    if (taken && !program)
        return fail(error, STATUS_FAILED,
                    "%s is a program, but was taken as the value of %s; give that option a file "
                    "first",
                    options->last_path, options->last_name);
    return name || fail(error, STATUS_FAILED, "no program was named; see `ascvm --help`");
}

bool options_check(const struct options *options, GError **error)
{
    return (options->command == COMMAND_REPLAY || check_program(options, error)) &&
           check_combinations(options, error) && check_files(options, error);
}
