/* tools/text/summary.c - the statistics, for people. */
#include "tools/json_fields.h"
#include "tools/message.h"
#include "tools/stats.h"

#include <string.h>

enum { MAX_SUMMARIZED_LOOPS = 5 };

static void append_list(GString *line, const char *label, const json_t *strings)
{
    for (size_t i = 0; i < json_array_size(strings); i++)
        g_string_append_printf(line, "%s%s", i == 0 ? label : ", ",
                               json_string_value(json_array_get(strings, i)));
}

static void summarize_loop(const json_t *loop)
{
    static const char *const carried[] = {"words_folded", "words_replayed", "words_guarded", NULL};
    g_autoptr(GString) line = g_string_new(NULL);
    g_string_printf(
        line,
        "loop %s %s: period %lld, %lld hits, %lld misses, %lld of %lld changing bits predicted",
        text_at(loop, "address"), text_at(loop, "symbol"), integer_at(loop, "period"),
        integer_at(loop, "hits"), integer_at(loop, "misses"), integer_at(loop, "bits_predicted"),
        integer_at(loop, "bits_changed"));
    append_list(line, " by ", json_object_get(loop, "learners"));
    for (const char *const *key = carried; *key; key++)
        if (integer_at(loop, *key) > 0)
            g_string_append_printf(line, ", %lld %s", integer_at(loop, *key),
                                   *key + strlen("words_"));
    append_list(line, "; mispredicted: ", json_object_get(loop, "mispredicted"));
    say("%s", line->str);
}

void stats_print_summary(const json_t *stats)
{
    const json_t *run = json_object_get(stats, "run");
    const json_t *speculation = json_object_get(stats, "speculation");
    const json_t *host = json_object_get(stats, "host");
    const json_t *simulation = json_object_get(stats, "simulation");
    const json_t *loops = json_object_get(speculation, "loops");
    long long skipped = integer_at(speculation, "instructions_skipped");
    const char *name = NULL;
    json_t *count = NULL;

    say("%s with status %lld after %lld instructions on the %s engine; state %s",
        text_at(run, "stop"), integer_at(run, "exit_status"), integer_at(run, "instructions"),
        text_at(run, "engine"), text_at(run, "state_hash"));
    json_object_foreach(json_object_get(run, "unknown_syscalls"), name, count)
        say("unknown system call %s: refused %lld times", name, json_integer_value(count));
    if (json_is_true(json_object_get(run, "depends_on_timing")))
        say("the run depends on the timing of its input");
    say("workers %lld, hits %lld, misses %lld, stitched %lld; skipped %lld instructions (%.1f%%), "
        "wasted %lld",
        integer_at(speculation, "workers"), integer_at(speculation, "hits"),
        integer_at(speculation, "misses"), integer_at(speculation, "stitched"), skipped,
        100.0 * (double)skipped / (double)MAX(integer_at(run, "instructions"), 1),
        integer_at(speculation, "instructions_wasted"));
    json_t *in_place = json_object_get(speculation, "in_place");
    if (integer_at(in_place, "kept") + integer_at(in_place, "undone") > 0)
        say("in place: kept %lld, undone %lld, logged %lld bytes", integer_at(in_place, "kept"),
            integer_at(in_place, "undone"), integer_at(in_place, "bytes_logged"));
    for (size_t i = 0; i < MIN(json_array_size(loops), MAX_SUMMARIZED_LOOPS); i++)
        summarize_loop(json_array_get(loops, i));
    if (simulation)
        say("simulated speedup %.2f on %lld cores",
            json_real_value(json_object_get(simulation, "speedup")),
            integer_at(simulation, "cores"));
    say("%.3f s, worker efficiency %.2f, peak memory %lld MiB",
        json_real_value(json_object_get(host, "wall_seconds")),
        json_real_value(json_object_get(host, "worker_efficiency")),
        integer_at(host, "peak_rss_bytes") >> 20);
}
