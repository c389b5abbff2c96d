/* tools/views/view.h - one way to show a run's story. */
#ifndef ASCVM_TOOLS_VIEWS_VIEW_H
#define ASCVM_TOOLS_VIEWS_VIEW_H

#include "tools/options/options.h"
#include "tools/views/story.h"

struct view_methods {
    /* NULL if the options do not ask for it, or with `error` set. The options outlast it. */
    void *(*open)(const struct options *options, GError **error);
    /* May be NULL. */
    bool (*start)(void *self, struct vm *vm, GError **error);
    void (*show)(void *self, const struct moment *moment);
    /* `stats` is NULL if the run never started. Frees the object. */
    bool (*close)(void *self, const json_t *stats, GError **error);
};

extern const struct view_methods explain_view, report_view, timeline_view, watch_view;

#endif
