/* tools/commands/relax.c - attaches --relax to a run. */
#include "tools/extension.h"
#include "tools/json_fields.h"
#include "tools/message.h"
#include "vm/relax/relaxation.h"

struct relaxing {
    struct relaxer *relaxer;
    bool summarizes;
};

static void *open_relaxation(struct options *options, GError **error)
{
    (void)error;
    if (options->relax == RELAX_NOTHING)
        return NULL;
    const struct relaxing relaxing = {relaxer_create(options->relax == RELAX_STALE_READS
                                                         ? MODEL_STALE_READS
                                                         : MODEL_OUT_OF_ORDER),
                                      options->summary};
    options->vm.driver = relaxer_driver(relaxing.relaxer);
    return g_memdup2(&relaxing, sizeof relaxing);
}

static void summarize(const json_t *report)
{
    const json_t *loops = json_object_get(report, "loops");
    say("this run was relaxed (%s), so its results may differ from the exact ones",
        text_at(report, "model"));
    for (size_t i = 0; i < json_array_size(loops); i++) {
        const json_t *loop = json_array_get(loops, i);
        say("relaxed loop at %s: %lld rounds committed, %lld conflicted", text_at(loop, "address"),
            integer_at(loop, "commits"), integer_at(loop, "conflicts"));
    }
}

static bool close_relaxation(void *self, struct vm *vm, json_t *stats, GError **error)
{
    (void)error;
    g_autofree struct relaxing *relaxing = self;
    json_t *report = relaxer_report(relaxing->relaxer);
    if (relaxing->summarizes && vm)
        summarize(report);
    json_object_set(json_object_get(stats, "run"), "relaxed", json_object_get(report, "model"));
    json_object_set_new(stats, "relaxed", report);
    relaxer_destroy(relaxing->relaxer);
    return true;
}

EXTENSION(.open = open_relaxation, .close = close_relaxation);
