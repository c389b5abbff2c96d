/* tools/views/explain.c - --explain: the run's news, on stderr as it happens. */
#include "tools/message.h"
#include "tools/views/news.h"
#include "tools/views/view.h"
#include "tools/views/wording.h"

struct explainer {
    const struct speculation_options *options;
    struct news news;
};

static void *open_explainer(const struct options *options, GError **error)
{
    (void)error;
    struct explainer *explainer = options->explain ? g_new0(struct explainer, 1) : NULL;
    if (explainer)
        explainer->options = &options->vm.speculation;
    return explainer;
}

static void explain(void *self, const struct moment *moment)
{
    struct explainer *explainer = self;
    if (!news_takes(&explainer->news, moment))
        return;
    g_autofree char *sentence = sentence_for(moment, explainer->options);
    say("%s", sentence);
    if (explainer->news.count == MAX_NEWS && moment->kind != MOMENT_END)
        say("The narration stops here; --report FILE.html shows the whole run.");
}

static bool close_explainer(void *self, const json_t *stats, GError **error)
{
    (void)stats;
    (void)error;
    g_free(self);
    return true;
}

const struct view_methods explain_view = {open_explainer, NULL, explain, close_explainer};
