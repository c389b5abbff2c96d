#include "tools/options/options.h"

#include "cache/store/server.h"
#include "loader/image.h"
#include "state/failure.h"
#include "tools/options/table.h"
#include "vm/manifest.h"
#include "vm/speculate/cores.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#define DEFAULT_CACHE_BYTES MIB(64)
#define LEAST_STACK_BYTES (64 << 10)
#define LONGEST_PERIOD UINT32_MAX
G_STATIC_ASSERT(OPTION_COUNT <= 64); /* `given` has a bit for each */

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
        if (id != OPTION_AT && id != OPTION_TRACE_START) {
            options->last_name = given.name;
            options->last_path = given.value;
        }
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
               ((options->vm.kernel.stack_bytes >= LEAST_STACK_BYTES &&
                 options->vm.kernel.stack_bytes <= LARGEST_STACK_BYTES) ||
                fail(given.error, STATUS_FAILED, "--stack-size: give a size from 64K to 1G"));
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
        return settings_parse(given.name, cost_table, given.value, speculation->costs.of,
                              given.error);
    case OPTION_TUNE:
        if (g_ascii_strcasecmp(given.value, "help") != 0)
            return settings_parse(given.name, tuning_table, given.value, speculation->tuning.values,
                                  given.error);
        options->command = COMMAND_TUNING;
        return true;
    case OPTION_POLICY:
        speculation->policy = policy_find(given.value, given.error);
        return speculation->policy != NULL;
    case OPTION_ABLATE:
        choice = parse_choice(given, (const char *const[]){"masks", "stitching", "in-place", NULL});
        speculation->unmasked |= choice == 0;
        speculation->unstitched |= choice == 1;
        speculation->never_in_place |= choice == 2;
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
    case OPTION_LEARNER:
        return learner_set_parse(given.value, &speculation->learners, given.error);
    default:
        g_assert_not_reached();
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
    const char *text = **next;
    const enum option_id id = option_find(text);
    if (id == OPTION_COUNT) {
        const char *likely = option_resembling(text);
        return fail(error, STATUS_FAILED, "there is no option %.*s; %s%s%ssee `ascvm --help`",
                    (int)strcspn(text, "="), text, likely ? "try " : "", likely ? likely : "",
                    likely ? ", or " : "");
    }
    struct given given = {option_rows[id].name, NULL, error};
    if (!option_take(option_rows[id], next, &given.value, error))
        return false;
    options->given |= BIT(id);
    options->last_path = NULL;
    if (given.value)
        return apply_value(options, id, given);
    apply_switch(options, id);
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

/* A replay's default is the engine of its recording, which `options_take_recording` puts over this.
 */
static bool take_default_engine(struct options *options, GError **error)
{
    const struct given given = {ENGINE_VARIABLE, g_getenv(ENGINE_VARIABLE), error};
    const bool is_given = options->given & BIT(OPTION_ENGINE);
    options->engine_is_chosen = is_given || (given.value && *given.value);
    return is_given || !options->engine_is_chosen || apply_value(options, OPTION_ENGINE, given);
}

/* The defaults are the engine's, so this waits until that is certain. */
static void settle_costs(struct options *options)
{
    struct speculation_options *speculation = &options->vm.speculation;
    speculation->costs = speculation->engine.kind == ENGINE_NATIVE ? native_costs : unicorn_costs;
    settings_parse("", cost_table, options->costs->str, speculation->costs.of, NULL);
}

bool options_parse(struct options *options, int argc, char **argv, GError **error)
{
    const unsigned cores = usable_cores();
    *options = (struct options){
        .vm = {.kernel = {.memory_limit = UNLIMITED, .stack_bytes = USUAL_STACK_BYTES},
               .speculation = {.workers = MIN(cores - 1, MAX_WORKERS),
                               .cache_bytes = DEFAULT_CACHE_BYTES,
                               .learners = learner_set_default(),
                               .policy = &adaptive_policy,
                               .tuning = default_tuning},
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
    if (options->command == COMMAND_REPLAY && (!options->arguments[0] || *next))
        return fail(error, STATUS_FAILED, "replay takes one recording; see `ascvm --help`");
    return take_default_engine(options, error) && options_check(options, error);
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
    /* A guest would carry these into entries, traces and recordings. */
    environment = g_environ_unsetenv(environment, PASSWORD_VARIABLE);
    environment = g_environ_unsetenv(environment, USER_VARIABLE);
    for (guint i = 0; i < options->settings->len; i++) {
        g_auto(GStrv) parts = g_strsplit(options->settings->pdata[i], "=", 2);
        environment = g_environ_setenv(environment, parts[0], parts[1], true);
    }
    return environment;
}

static bool is_multiboot_file(const char *path)
{
    uint8_t bytes[MULTIBOOT_SEARCH_BYTES];
    const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (file < 0)
        return false;
    const ssize_t size = pread(file, bytes, sizeof bytes, 0);
    close(file);
    return size > 0 && image_is_multiboot(bytes, (size_t)size);
}

/* A standing choice of the native engine must not keep images from running. */
static void yield_engine_to_image(struct options *options)
{
    enum engine_kind *engine = &options->vm.speculation.engine.kind;
    if (*engine == ENGINE_NATIVE && !(options->given & BIT(OPTION_ENGINE)) &&
        (options->vm.freestanding || is_multiboot_file(options->vm.path)))
        *engine = ENGINE_UNICORN;
}

bool options_find_program(struct options *options, GError **error)
{
    const char *name = options->arguments[0];
    options->vm.arguments = g_strdupv(options->arguments);
    options->vm.environment = environment_for(options);
    options->vm.path = strchr(name, '/') ? g_strdup(name)
                       : *name           ? g_find_program_in_path(name)
                                         : NULL;
    if (options->vm.path)
        yield_engine_to_image(options);
    settle_costs(options);
    if (!options->vm.path && g_file_test(name, G_FILE_TEST_IS_REGULAR))
        return fail(error, STATUS_NOT_FOUND,
                    "%s was not found on PATH; write ./%s for the file here", name, name);
    if (!options->vm.path && strchr(name, '='))
        return fail(error, STATUS_NOT_FOUND,
                    "%s was not found on PATH; to set a variable, write --env %s", name, name);
    return options->vm.path ||
           fail(error, STATUS_NOT_FOUND,
                "%s was not found on PATH; check the name, give its path, or see `ascvm --help`",
                name);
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
    settle_costs(options);
    return true;
}
