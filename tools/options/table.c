#include "tools/options/table.h"

#include "learners/predictor.h"
#include "state/failure.h"
#include "vm/speculate/policy/tuning.h"

#include <stdio.h>
#include <string.h>

enum { LEAST_RESEMBLANCE = 3 }; /* in first letters */

const struct option_row option_rows[OPTION_COUNT] = {
    [OPTION_ENGINE] = {"--engine", "unicorn|native",
                       "default $ASCVM_ENGINE, or unicorn; native is faster"},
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
    [OPTION_STACK_SIZE] = {"--stack-size", "SIZE", "the guest's stack (default 8M; 64K to 1G)"},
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
    [OPTION_POLICY] = {"--policy", "NAME", "how jobs are scheduled: adaptive (default) or newage"},
    [OPTION_TUNE] = {"--tune", "NAME=N,...", "change the scheduler's numbers; `help` lists them"},
    [OPTION_SIMULATE] = {"--simulate", "N", "N cores in virtual time, deterministically"},
    [OPTION_COSTS] = {"--costs", "NAME=NS,...", "change the simulation's costs"},
    [OPTION_ABLATE] = {"--ablate", "masks|stitching|in-place",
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

bool option_is_named(const char *argument, const char *name)
{
    const size_t length = strcspn(argument, "=");
    return strlen(name) == length && strncmp(argument, name, length) == 0;
}

enum option_id option_find(const char *argument)
{
    enum option_id id = 0;
    while (id < OPTION_COUNT && !option_is_named(argument, option_rows[id].name))
        id++;
    return strcmp(argument, "-h") == 0 ? OPTION_HELP : id;
}

const char *option_resembling(const char *argument)
{
    const char *best = NULL;
    size_t most = LEAST_RESEMBLANCE - 1;
    argument += strspn(argument, "-");
    for (size_t id = 0; id < OPTION_COUNT; id++) {
        const char *name = option_rows[id].name + strlen("--");
        size_t common = 0;
        while (name[common] && name[common] == g_ascii_tolower(argument[common]))
            common++;
        if (common > most) {
            most = common;
            best = option_rows[id].name;
        }
    }
    return best;
}

bool option_take(struct option_row row, char ***next, const char **value, GError **error)
{
    const char *equals = strchr(*(*next)++, '=');
    *value = equals ? equals + 1 : NULL;
    if (!row.value)
        return !equals ||
               fail(error, STATUS_FAILED, "%s takes no value; leave out '%s'", row.name, equals);
    /* In `--stats --summary` the file was forgotten. */
    if (!equals && **next && !g_str_has_prefix(**next, "--"))
        *value = *(*next)++;
    return (*value && **value) ||
           fail(error, STATUS_FAILED, "%s needs a value: %s %s", row.name, row.name, row.value);
}

void option_print_row(struct option_row row)
{
    g_autofree char *usage = g_strjoin(" ", row.name, row.value, NULL);
    printf("  %-25s%s\n", usage, row.meaning);
}

void option_print_help(void)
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
    for (size_t id = 0; id < OPTION_COUNT; id++)
        option_print_row(option_rows[id]);
    printf("\nLearners:\n  %s\n\n"
           "Exit status: the program's; 128+N if signal N killed it; 124 if a limit was reached;\n"
           "125 if ascvm failed; 126 if PROG cannot be loaded; 127 if PROG was not found.\n",
           learners);
}

void option_print_tuning(void)
{
    puts(
        "Numbers for --tune, with their defaults. Times are nanoseconds. None can change a run.\n");
    for (size_t i = 0; i < TUNING_COUNT; i++)
        printf("  %-24s %-11.10g %s\n", tuning_table[i].name, default_tuning.values[i],
               tuning_table[i].reason);
}
