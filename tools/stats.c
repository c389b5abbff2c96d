#include "tools/stats.h"

#include "tools/message.h"
#include "vm/manifest.h"

#include <inttypes.h>
#include <sys/resource.h>

enum { STATS_FORMAT = 1, MAX_LISTED_LOOPS = 32, MAX_SUMMARIZED_LOOPS = 5 };

static json_t *text_of(char *owned)
{
    g_autofree char *text = owned;
    g_autofree char *valid = g_utf8_make_valid(text, -1);
    return json_string(valid);
}

static json_t *address_of(guest_addr address)
{
    return json_sprintf("0x%" PRIx64, address);
}

static json_t *word_name(const struct vm *vm, guest_addr address)
{
    if (is_register_address(address))
        return text_of(registers_name(address - REGISTER_PAGE));
    g_autofree char *place = names_place(symbols_names(vm->task->process->symbols), address);
    return json_sprintf("0x%" PRIx64 " (%s)", address, place);
}

static json_t *loop_object(const struct vm *vm, const struct loop *loop)
{
    struct model_summary summary = model_summarize(loop->model);
    json_t *learners = json_array();
    json_t *culprits = json_array();
    for (size_t i = 0; summary.learners[i]; i++)
        json_array_append_new(learners, json_string(summary.learners[i]));
    if (summary.sliced)
        json_array_append_new(learners, json_string("slice"));
    for (size_t i = 0; i < summary.culprit_count; i++)
        json_array_append_new(culprits, word_name(vm, summary.culprits[i]));
    json_t *preset =
        vm->preset && vm->preset->head == loop->head
            ? json_pack("{sI sI sb}", "hits", (json_int_t)loop->preset_hits, "misses",
                        (json_int_t)loop->preset_misses, "abandoned", !model_is_preset(loop->model))
            : NULL;
    return json_pack(
        "{so so sI sI sI sI sI sI so si si si so sI so*}", "address", address_of(loop->head),
        "symbol", text_of(names_describe(symbols_names(vm->task->process->symbols), loop->head)),
        "period", (json_int_t)loop->period, "bits_changed", (json_int_t)summary.bits_changed,
        "bits_predicted", (json_int_t)summary.bits_predicted, "hits", (json_int_t)loop->hits,
        "misses", (json_int_t)loop->misses, "instructions_skipped",
        (json_int_t)loop->instructions_skipped, "learners", learners, "words_folded",
        (int)summary.words_folded, "words_replayed", (int)summary.words_replayed, "words_guarded",
        (int)summary.words_guarded, "mispredicted", culprits, "arrivals_before_first_job",
        (json_int_t)loop->arrivals_before_job, "model", preset);
}

static gint most_useful_first(gconstpointer a, gconstpointer b)
{
    const struct loop *left = *(struct loop *const *)a;
    const struct loop *right = *(struct loop *const *)b;
    if (left->instructions_skipped != right->instructions_skipped)
        return left->instructions_skipped > right->instructions_skipped ? -1 : 1;
    return (left->misses < right->misses) - (left->misses > right->misses);
}

static json_t *loops_array(const struct vm *vm)
{
    json_t *array = json_array();
    if (!vm || !vm->speculator)
        return array;
    const GPtrArray *loops = speculator_loops(vm->speculator);
    g_autoptr(GPtrArray) tried = g_ptr_array_new();
    for (guint i = 0; i < loops->len; i++)
        if (((struct loop *)loops->pdata[i])->model)
            g_ptr_array_add(tried, loops->pdata[i]);
    g_ptr_array_sort(tried, most_useful_first);
    for (guint i = 0; i < MIN(tried->len, MAX_LISTED_LOOPS); i++)
        json_array_append_new(array, loop_object(vm, tried->pdata[i]));
    return array;
}

json_t *stats_create(const struct vm_options *options, const struct vm *vm,
                     const struct vm_outcome *outcome, double wall_seconds)
{
    struct tally tally =
        vm && vm->speculator ? *speculator_tally(vm->speculator) : (struct tally){0};
    struct rusage usage = {0};
    getrusage(RUSAGE_SELF, &usage);
    return json_pack(
        "{si so s{si sI sI sI sI sI so} s{sf sf sI}}", "format", STATS_FORMAT, "run",
        run_summary(options, vm, outcome), "speculation", "workers",
        options->plain ? 0 : (int)options->speculation.workers, "hits", (json_int_t)tally.hits,
        "misses", (json_int_t)tally.misses, "stitched", (json_int_t)tally.stitched,
        "instructions_skipped", (json_int_t)tally.instructions_skipped, "instructions_wasted",
        (json_int_t)tally_instructions_wasted(&tally), "loops", loops_array(vm), "host",
        "wall_seconds", wall_seconds, "worker_efficiency", tally_worker_efficiency(&tally),
        "peak_rss_bytes", (json_int_t)usage.ru_maxrss * 1024);
}

static long long integer_at(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static const char *string_at(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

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
        string_at(loop, "address"), string_at(loop, "symbol"), integer_at(loop, "period"),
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
    const json_t *loops = json_object_get(speculation, "loops");
    long long skipped = integer_at(speculation, "instructions_skipped");
    const char *name = NULL;
    json_t *count = NULL;

    say("%s with status %lld after %lld instructions on the %s engine; state %s",
        string_at(run, "stop"), integer_at(run, "exit_status"), integer_at(run, "instructions"),
        string_at(run, "engine"), string_at(run, "state_hash"));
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
    for (size_t i = 0; i < MIN(json_array_size(loops), MAX_SUMMARIZED_LOOPS); i++)
        summarize_loop(json_array_get(loops, i));
    say("%.3f s, worker efficiency %.2f, peak memory %lld MiB",
        json_real_value(json_object_get(host, "wall_seconds")),
        json_real_value(json_object_get(host, "worker_efficiency")),
        integer_at(host, "peak_rss_bytes") >> 20);
}
