#include "tools/options.h"

#include "state/failure.h"
#include "traces/output.h"
#include "vm/manifest.h"
#include "vm/speculate/cores.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define DEFAULT_CACHE_BYTES MIB(64)
#define LONGEST_PERIOD UINT32_MAX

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

static const struct option_row {
    const char *name;
    const char *value; /* NULL if it takes none */
    const char *meaning;
} rows[OPTION_COUNT] = {
    [OPTION_ENGINE] = {"--engine", "unicorn|native",
                       "how to execute (default unicorn; native is faster)"},
    [OPTION_WORKERS] = {"--workers", "N", "worker processes (default: usable cores minus one)"},
    [OPTION_PLAIN] = {"--plain", NULL, "no tracking, learning or cache: the baseline"},
    [OPTION_STATS] = {"--stats", "FILE", "write statistics as JSON"},
    [OPTION_SUMMARY] = {"--summary", NULL, "print them on stderr, for people"},
    [OPTION_VERIFY] = {"--verify", NULL, "execute every fast-forward as well, and compare"},
    [OPTION_SEED] = {"--seed", "N", "seed of the guest's random numbers (default 0)"},
    [OPTION_ENV] = {"--env", "K=V", "add to the guest's environment; repeatable"},
    [OPTION_INHERIT_ENV] = {"--inherit-env", NULL, "start from ascvm's environment"},
    [OPTION_CPU] = {"--cpu", "MODEL", "x86-64-v2 (default) or x86-64-v3"},
    [OPTION_CLOCK] = {"--clock", "virtual|host",
                      "the real time makes runs differ, unless recorded"},
    [OPTION_STACK_SIZE] = {"--stack-size", "SIZE", "the guest's stack (default 8M, at most 1G)"},
    [OPTION_FREESTANDING] = {"--freestanding", NULL,
                             "PROG is a 64-bit image for ring 0, without Linux"},
    [OPTION_SYSCALLS] = {"--syscalls", NULL, "list the system calls that guests can make"},
    [OPTION_STRACE] = {"--strace", NULL, "log the guest's system calls on stderr"},
    [OPTION_MAX_INSTRUCTIONS] = {"--max-instructions", "N", "stop after exactly N instructions"},
    [OPTION_MEMORY_LIMIT] = {"--memory-limit", "SIZE", "stop if the guest maps more, such as 512M"},
    [OPTION_CACHE_LIMIT] = {"--cache-limit", "SIZE", "bound on cached entries (default 64M)"},
    [OPTION_AT] = {"--at", "ADDR|SYMBOL", "speculate at this address only"},
    [OPTION_PERIOD] = {"--period", "N", "arrivals between the states that are predicted"},
    [OPTION_LEARNER] = {"--learner", "LIST", "use only these learners, separated by commas"},
    [OPTION_LOCKSTEP] = {"--lockstep", NULL,
                         "wait for short, fixed segments: slow, but repeatable hits"},
    [OPTION_SIMULATE] = {"--simulate", "N", "N cores in virtual time, deterministically"},
    [OPTION_COSTS] = {"--costs", "NAME=NS,...", "change the simulation's costs"},
    [OPTION_ABLATE] = {"--ablate", "masks|stitching",
                       "do without that, to see what it is worth; repeatable"},
    [OPTION_MODEL] = {"--model", "FILE", "predict with a trained model, from the first arrival"},
    [OPTION_RECORD] = {"--record", "FILE", "capture the run's inputs, for `ascvm replay`"},
    [OPTION_TRACE] = {"--trace", "FILE", "write the changes of the state"},
    [OPTION_TRACE_LEVEL] = {"--trace-level", "LEVEL", "loop (default), block or instruction"},
    [OPTION_TRACE_START] = {"--trace-start", "N|SYMBOL",
                            "start after N instructions, or at a symbol or 0xADDR"},
    [OPTION_TRACE_RECORDS] = {"--trace-records", "N", "end the trace after N records"},
    [OPTION_TRACKED] = {"--tracked", NULL,
                        "track the whole run, and do nothing with it: a baseline"},
    [OPTION_CACHE] = {"--cache", "PATH|URL",
                      "keep entries in a file, or share them on redis://HOST:PORT"},
    [OPTION_CACHE_SIZE] = {"--cache-size", "SIZE", "bound on that file"},
    [OPTION_EXPLAIN] = {"--explain", NULL, "narrate the speculation in plain words"},
    [OPTION_WATCH] = {"--watch", NULL, "show it live in the terminal"},
    [OPTION_REPORT] = {"--report", "FILE.html", "write it up as one web page"},
    [OPTION_TIMELINE] = {"--timeline", "FILE.json", "write it as a timeline for Perfetto"},
    [OPTION_GDB] = {"--gdb", "SOCKET", "wait for gdb on a Unix socket"},
    [OPTION_RELAX] = {"--relax", "MODEL", "give up exactness: stale-reads or out-of-order"},
    [OPTION_HELP] = {"--help", NULL, "print this"},
    [OPTION_VERSION] = {"--version", NULL, "print the version"},
};

void options_print_help(void)
{
    g_autofree char *learners = learner_names();
    printf("Usage: ascvm [run] [options] [--] PROG [ARGS...]\n"
           "       ascvm replay [options] FILE\n"
           "       ascvm trace info|check|dump|diff|export ...\n"
           "       ascvm train -o MODEL TRACE...\n"
           "       ascvm analyze|infer [options] PROG [ARGS...]\n"
           "       ascvm cache info|clear TARGET\n"
           "       ascvm worker --cache URL\n\n"
           "Runs an x86-64 Linux program, using spare cores to execute its predicted future.\n"
           "Speculation never changes the run. Options end at PROG.\n"
           "Each of the other commands has its own --help.\n\n");
    for (size_t i = 0; i < OPTION_COUNT; i++) {
        g_autofree char *usage = g_strjoin(" ", rows[i].name, rows[i].value, NULL);
        printf("  %-25s%s\n", usage, rows[i].meaning);
    }
    printf("\nLearners:\n  %s\n\n"
           "Exit status: the program's; 128+N if signal N killed it; 124 if a limit was reached;\n"
           "125 if ascvm failed; 126 if PROG cannot be loaded; 127 if PROG was not found.\n",
           learners);
}

/* An option as it was given. */
struct given {
    const char *name;
    const char *value;
    GError **error;
};

static bool parse_number(struct given given, uint64_t least, uint64_t most, uint64_t *number)
{
    return g_ascii_string_to_unsigned(given.value, 10, least, most, number, NULL) ||
           fail(given.error, STATUS_FAILED,
                "%s: '%s' is not a whole number from %" PRIu64 " to %" PRIu64, given.name,
                given.value, least, most);
}

static bool parse_size(struct given given, uint64_t *bytes)
{
    static const char units[] = "kmgt";
    g_autofree char *text = g_ascii_strdown(given.value, -1);
    char *rest = text;
    errno = 0;
    uint64_t number = g_ascii_isdigit(*text) ? g_ascii_strtoull(text, &rest, 10) : 0;
    const char *unit = *rest ? strchr(units, *rest) : NULL;
    unsigned shift = unit ? 10 * (unsigned)(unit - units + 1) : 0;
    const char *ending = unit ? rest + 1 : rest;

    *bytes = number << shift;
    if (rest != text && errno == 0 && *bytes >> shift == number &&
        (!*ending || strcmp(ending, "b") == 0 || (unit && strcmp(ending, "ib") == 0)))
        return true;
    return fail(given.error, STATUS_FAILED,
                "%s: '%s' is not a size; write it like 4096, 512M or 2G", given.name, given.value);
}

/* The index of the choice, or -1. */
static int parse_choice(struct given given, const char *const *choices)
{
    for (int i = 0; choices[i]; i++)
        if (g_ascii_strcasecmp(given.value, choices[i]) == 0)
            return i;
    g_autofree char *list = g_strjoinv(" or ", (char **)choices);
    fail(given.error, STATUS_FAILED, "%s: '%s' is not known; choose %s", given.name, given.value,
         list);
    return -1;
}

static bool apply_value(struct options *options, enum option_id id, struct given given)
{
    struct speculation_options *speculation = &options->vm.speculation;
    uint64_t number = 0;
    int choice = 0;
    const char **const texts[OPTION_COUNT] = {
        [OPTION_CACHE] = &options->cache,
        [OPTION_REPORT] = &options->report_path,
        [OPTION_TIMELINE] = &options->timeline_path,
        [OPTION_GDB] = &options->gdb_socket,
        [OPTION_STATS] = &options->stats_path,
        [OPTION_AT] = &options->vm.at,
        [OPTION_MODEL] = &options->vm.model_path,
        [OPTION_RECORD] = &options->vm.record_path,
        [OPTION_TRACE] = &options->vm.trace_path,
        [OPTION_TRACE_START] = &options->vm.trace.start,
    };
    if (texts[id]) {
        *texts[id] = given.value;
        return true;
    }
    switch (id) {
    case OPTION_ENGINE:
        choice = parse_choice(given, engine_names);
        speculation->engine.kind = (enum engine_kind)choice;
        return choice >= 0;
    case OPTION_CPU:
        choice = parse_choice(given, cpu_names);
        speculation->engine.model = (enum cpu_model)choice;
        return choice >= 0;
    case OPTION_CACHE_SIZE:
        return parse_size(given, &options->cache_size_bytes);
    case OPTION_RELAX:
        choice = parse_choice(given, (const char *const[]){"stale-reads", "out-of-order", NULL});
        options->relax = (enum relaxation)(choice + 1);
        return choice >= 0;
    case OPTION_CLOCK:
        choice = parse_choice(given, clock_names);
        options->vm.kernel.host_clock = choice == 1;
        return choice >= 0;
    case OPTION_STACK_SIZE:
        return parse_size(given, &options->vm.kernel.stack_bytes) &&
               (options->vm.kernel.stack_bytes <= LARGEST_STACK_BYTES ||
                fail(given.error, STATUS_FAILED, "--stack-size: the most is 1G"));
    case OPTION_WORKERS:
        if (!parse_number(given, 0, MAX_WORKERS, &number))
            return false;
        speculation->workers = (unsigned)number;
        return true;
    case OPTION_SIMULATE:
        speculation->simulates = parse_number(given, 1, MAX_SIMULATED_CORES, &number);
        speculation->workers = (unsigned)number - 1;
        return speculation->simulates;
    case OPTION_COSTS:
        g_string_append_printf(options->costs, "%s%s", options->costs->len > 0 ? "," : "",
                               given.value);
        return costs_parse(given.value, &speculation->costs, given.error);
    case OPTION_ABLATE:
        choice = parse_choice(given, (const char *const[]){"masks", "stitching", NULL});
        *(choice == 0 ? &speculation->unmasked : &speculation->unstitched) = true;
        return choice >= 0;
    case OPTION_TRACE_LEVEL:
        choice = parse_choice(given, trace_level_names);
        options->vm.trace.level = (enum trace_level)choice;
        return choice >= 0;
    case OPTION_TRACE_RECORDS:
        return parse_number(given, 1, UINT64_MAX, &options->vm.trace.most_records);
    case OPTION_ENV:
        g_ptr_array_add(options->settings, (char *)given.value);
        return (given.value[0] != '=' && strchr(given.value, '=')) ||
               fail(given.error, STATUS_FAILED, "--env: '%s' is not of the form NAME=VALUE",
                    given.value);
    case OPTION_SEED:
        return parse_number(given, 0, UINT64_MAX, &options->vm.kernel.seed);
    case OPTION_MAX_INSTRUCTIONS:
        return parse_number(given, 0, UINT64_MAX, &options->vm.max_instructions);
    case OPTION_PERIOD:
        return parse_number(given, 1, LONGEST_PERIOD, &speculation->period);
    case OPTION_MEMORY_LIMIT:
        return parse_size(given, &options->vm.kernel.memory_limit);
    case OPTION_CACHE_LIMIT:
        return parse_size(given, &speculation->cache_bytes);
    default:
        return learner_set_parse(given.value, &speculation->learners, given.error);
    }
}

static void apply_switch(struct options *options, enum option_id id)
{
    bool *const switches[OPTION_COUNT] = {
        [OPTION_PLAIN] = &options->vm.plain,
        [OPTION_SUMMARY] = &options->summary,
        [OPTION_VERIFY] = &options->vm.speculation.verify,
        [OPTION_INHERIT_ENV] = &options->inherit_environment,
        [OPTION_STRACE] = &options->vm.kernel.strace,
        [OPTION_EXPLAIN] = &options->explain,
        [OPTION_WATCH] = &options->watch,
        [OPTION_FREESTANDING] = &options->vm.freestanding,
        [OPTION_TRACKED] = &options->vm.tracked,
        [OPTION_LOCKSTEP] = &options->vm.speculation.lockstep,
    };
    if (switches[id])
        *switches[id] = true;
    else
        options->command = id == OPTION_HELP       ? COMMAND_HELP
                           : id == OPTION_SYSCALLS ? COMMAND_SYSCALLS
                                                   : COMMAND_VERSION;
}

/* Takes the option at `*next`, and its value, and moves past them. */
static bool parse_option(struct options *options, char ***next, GError **error)
{
    const char *text = strcmp(**next, "-h") == 0 ? "--help" : **next;
    size_t length = strcspn(text, "=");
    size_t id = 0;
    while (id < OPTION_COUNT &&
           (strlen(rows[id].name) != length || strncmp(text, rows[id].name, length) != 0))
        id++;
    if (id == OPTION_COUNT)
        return fail(error, STATUS_FAILED, "there is no option %.*s; see `ascvm --help`",
                    (int)length, text);

    struct given given = {rows[id].name, text[length] ? text + length + 1 : NULL, error};
    options->given |= BIT(id);
    ++*next;
    if (!rows[id].value) {
        apply_switch(options, id);
        return !given.value || fail(error, STATUS_FAILED, "%s takes no value; leave out '=%s'",
                                    given.name, given.value);
    }
    if (!given.value && !**next)
        return fail(error, STATUS_FAILED, "%s needs a value: %s %s", given.name, given.name,
                    rows[id].value);
    if (!given.value)
        given.value = *(*next)++;
    return apply_value(options, id, given);
}

static const char *first_given(const struct options *options, uint64_t among)
{
    return options->given & among ? rows[__builtin_ctzll(options->given & among)].name : NULL;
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

/* Options end at a program, but may follow a recording. */
static bool parse_options(struct options *options, char ***next, GError **error)
{
    while (**next && (**next)[0] == '-' && (**next)[1] != '\0' && strcmp(**next, "--") != 0)
        if (!parse_option(options, next, error))
            return false;
    *next += **next && strcmp(**next, "--") == 0;
    return true;
}

bool options_parse(struct options *options, int argc, char **argv, GError **error)
{
    *options = (struct options){
        .vm = {.kernel = {.memory_limit = UNLIMITED, .stack_bytes = USUAL_STACK_BYTES},
               .speculation = {.workers = MIN(usable_cores() - 1, MAX_WORKERS),
                               .cache_bytes = DEFAULT_CACHE_BYTES,
                               .learners = learner_set_default()},
               .max_instructions = UNLIMITED},
        .settings = g_ptr_array_new(),
        .costs = g_string_new(NULL),
    };
    char **next = argv + (argc > 0);
    if (*next && strcmp(*next, "replay") == 0)
        options->command = COMMAND_REPLAY;
    if (*next && (strcmp(*next, "run") == 0 || options->command == COMMAND_REPLAY))
        next++;
    if (!parse_options(options, &next, error))
        return false;
    options->arguments = next;
    if (options->command == COMMAND_REPLAY && *next++ && !parse_options(options, &next, error))
        return false;
    if (options->command >= COMMAND_HELP)
        return true;
    if (!options->arguments[0] || (options->command == COMMAND_REPLAY && *next))
        return fail(error, STATUS_FAILED, "%s; see `ascvm --help`",
                    options->command == COMMAND_RUN ? "no program was named"
                                                    : "replay takes one recording");
    return check_combinations(options, error) && check_files(options, error);
}

void options_free(struct options *options)
{
    g_free(options->vm.path);
    g_strfreev(options->vm.arguments);
    g_strfreev(options->vm.environment);
    g_ptr_array_unref(options->settings);
    g_string_free(options->costs, true);
}

static char **environment_for(const struct options *options)
{
    static const char *const fixed[] = {"PATH=/usr/local/bin:/usr/bin:/bin", "TZ=UTC0", NULL};
    char **environment = options->inherit_environment ? g_get_environ() : g_strdupv((char **)fixed);
    for (guint i = 0; i < options->settings->len; i++) {
        g_auto(GStrv) parts = g_strsplit(options->settings->pdata[i], "=", 2);
        environment = g_environ_setenv(environment, parts[0], parts[1], true);
    }
    return environment;
}

bool options_find_program(struct options *options, GError **error)
{
    const char *name = options->arguments[0];
    options->vm.arguments = g_strdupv(options->arguments);
    options->vm.environment = environment_for(options);
    options->vm.path = strchr(name, '/') ? g_strdup(name)
                       : *name           ? g_find_program_in_path(name)
                                         : NULL;
    if (!options->vm.path && g_file_test(name, G_FILE_TEST_IS_REGULAR))
        return fail(error, STATUS_NOT_FOUND,
                    "%s was not found on PATH; write ./%s for the file here", name, name);
    return options->vm.path ||
           fail(error, STATUS_NOT_FOUND,
                "%s was not found on PATH; check the name, or give its path", name);
}

bool options_take_recording(struct options *options, const struct container *recording,
                            GError **error)
{
    const enum engine_kind engine = options->vm.speculation.engine.kind;
    const uint64_t limit = options->vm.max_instructions;
    options->vm.replay = recording;
    if (!manifest_restore(recording, &options->vm, error))
        return false;
    if (options->given & BIT(OPTION_ENGINE))
        options->vm.speculation.engine.kind = engine;
    options->vm.max_instructions = MIN(options->vm.max_instructions, limit);
    return true;
}

void options_settle_costs(struct options *options)
{
    struct speculation_options *speculation = &options->vm.speculation;
    speculation->costs = costs_default(speculation->engine.kind);
    costs_parse(options->costs->str, &speculation->costs, NULL);
}
