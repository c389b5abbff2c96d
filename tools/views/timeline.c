/* tools/views/timeline.c - --timeline: the run in Chrome's JSON trace format, which Perfetto opens.
 * It is written as the run goes. */
#include "tools/views/view.h"
#include "tools/views/wording.h"
#include "traces/output.h"

enum { MAIN_TRACK = 1, FIRST_WORKER_TRACK, BUFFER_BYTES = 1 << 16 };
/* About 150 MB, which Perfetto can still open in a browser. */
enum { MAX_EVENTS = 1000000 };
#define COUNTER_INTERVAL MICROSECONDS(100)

struct timeline {
    const struct speculation_options *options;
    struct output *output;
    GError *error;
    GString *buffer;
    uint64_t event_count;
    uint64_t next_counters;
    unsigned named_workers;
};

static void flush(struct timeline *timeline)
{
    if (!timeline->error)
        output_write(timeline->output, timeline->buffer->str, timeline->buffer->len,
                     &timeline->error);
    g_string_truncate(timeline->buffer, 0);
}

static json_t *microseconds(uint64_t nanoseconds)
{
    return json_real((double)nanoseconds / 1000);
}

/* Takes over `arguments` and `rest`. */
static void add(struct timeline *timeline, const char *phase, const char *name, unsigned track,
                uint64_t time, json_t *arguments, json_t *rest)
{
    g_autoptr(json_t) event = json_pack("{ss ss si si so so}", "ph", phase, "name", name, "pid", 1,
                                        "tid", track, "ts", microseconds(time), "args", arguments);
    if (rest)
        json_object_update_new(event, rest);
    g_autofree char *text = json_dumps(event, JSON_COMPACT | JSON_REAL_PRECISION(15));
    g_string_append(timeline->buffer, timeline->event_count++ > 0 ? ",\n" : "{\"traceEvents\":[\n");
    g_string_append(timeline->buffer, text);
    if (timeline->buffer->len >= BUFFER_BYTES)
        flush(timeline);
}

static void add_slice(struct timeline *timeline, const char *name, unsigned track,
                      const struct moment *moment, json_t *arguments)
{
    add(timeline, "X", name, track, moment->start, arguments,
        json_pack("{so}", "dur", microseconds(moment->duration)));
}

static void add_instant(struct timeline *timeline, const char *name, const struct moment *moment)
{
    g_autofree char *sentence = sentence_for(moment, timeline->options);
    add(timeline, "i", name, MAIN_TRACK, moment->totals.time, json_pack("{ss*}", "what", sentence),
        json_pack("{ss}", "s", "t"));
}

static void add_counters(struct timeline *timeline, const struct totals *totals)
{
    add(timeline, "C", timeline->options->simulates ? "simulated" : "estimated", MAIN_TRACK,
        totals->time, json_pack("{sf}", "speedup", totals->speedup), NULL);
    add(timeline, "C", "cache", MAIN_TRACK, totals->time,
        json_pack("{sI}", "bytes", (json_int_t)totals->cache_bytes), NULL);
    timeline->next_counters = totals->time + COUNTER_INTERVAL;
}

static void add_job(struct timeline *timeline, const struct moment *moment)
{
    for (; timeline->named_workers <= moment->worker; timeline->named_workers++)
        add(timeline, "M", "thread_name", FIRST_WORKER_TRACK + timeline->named_workers, 0,
            json_pack("{so}", "name", json_sprintf("worker %u", timeline->named_workers + 1)),
            NULL);
    add_slice(timeline, fate_names[moment->fate], FIRST_WORKER_TRACK + moment->worker, moment,
              json_pack("{sI sI sb}", "first_iteration", (json_int_t)moment->position, "iterations",
                        (json_int_t)moment->iterations, "in_place", moment->is_in_place));
}

static void *open_timeline(const struct options *options, GError **error)
{
    struct output *output =
        options->timeline_path ? output_open(options->timeline_path, OUTPUT_TIMELINE, error) : NULL;
    if (!output)
        return NULL;
    struct timeline timeline = {
        .options = &options->vm.speculation, .output = output, .buffer = g_string_new(NULL)};
    g_autofree char *command = command_text(&options->vm);
    g_autofree char *title =
        g_strconcat(command, timeline.options->simulates ? " (simulated time)" : "", NULL);
    add(&timeline, "M", "process_name", MAIN_TRACK, 0, json_pack("{ss}", "name", title), NULL);
    add(&timeline, "M", "thread_name", MAIN_TRACK, 0, json_pack("{ss}", "name", "main run"), NULL);
    return g_memdup2(&timeline, sizeof timeline);
}

static void show(void *self, const struct moment *moment)
{
    static const char *const instants[MOMENT_KINDS] = {[MOMENT_ADOPTED] = "loop found",
                                                       [MOMENT_HIT] = "hit",
                                                       [MOMENT_MISS] = "miss",
                                                       [MOMENT_RELEASED] = "loop left",
                                                       [MOMENT_END] = "end"};
    struct timeline *timeline = self;
    const bool is_end = moment->kind == MOMENT_END;
    if (timeline->event_count >= MAX_EVENTS && !is_end)
        return;
    if (moment->kind == MOMENT_RAN)
        add_slice(timeline, "executing", MAIN_TRACK, moment,
                  json_pack("{sI}", "instructions", (json_int_t)moment->instructions));
    else if (moment->kind == MOMENT_JOB_ENDS && moment->duration > 0)
        add_job(timeline, moment);
    else if (instants[moment->kind])
        add_instant(timeline, instants[moment->kind], moment);
    if (is_end || (moment->kind == MOMENT_RAN && moment->totals.time >= timeline->next_counters))
        add_counters(timeline, &moment->totals);
    if (timeline->event_count >= MAX_EVENTS && !is_end)
        add_instant(timeline, "later events are left out", moment);
}

static bool close_timeline(void *self, const json_t *stats, GError **error)
{
    g_autofree struct timeline *timeline = self;
    g_string_append(timeline->buffer, "\n]}\n");
    if (stats)
        flush(timeline);
    g_string_free(timeline->buffer, true);
    if (stats && !timeline->error)
        return output_commit(timeline->output, error);
    output_abandon(timeline->output);
    if (timeline->error)
        g_propagate_error(error, timeline->error);
    return !stats;
}

const struct view_methods timeline_view = {open_timeline, NULL, show, close_timeline};
