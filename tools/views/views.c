/* tools/views/views.c - hands one story to every view that was asked for. */
#include "tools/extension.h"
#include "tools/views/view.h"

/* The terminal closes last, since it waits for the user. */
static const struct view_methods *const methods[] = {&explain_view, &report_view, &timeline_view,
                                                     &watch_view};
enum { VIEW_COUNT = G_N_ELEMENTS(methods) };

struct views {
    struct story *story;
    void *objects[VIEW_COUNT];
};

static void show_all(void *context, const struct moment *moment)
{
    struct views *views = context;
    for (size_t i = 0; i < VIEW_COUNT; i++)
        if (views->objects[i])
            methods[i]->show(views->objects[i], moment);
}

static bool close_views(void *self, struct vm *vm, json_t *stats, GError **error)
{
    struct views *views = self;
    bool closed = true;
    if (vm)
        story_end(views->story);
    for (size_t i = 0; i < VIEW_COUNT; i++)
        if (views->objects[i])
            closed &=
                methods[i]->close(views->objects[i], vm ? stats : NULL, closed ? error : NULL);
    story_destroy(views->story);
    g_free(views);
    return closed;
}

static void *open_views(struct options *options, GError **error)
{
    struct views *views = g_new0(struct views, 1);
    bool wanted = false;
    views->story = story_create(show_all, views);
    for (size_t i = 0; i < VIEW_COUNT && !*error; i++)
        wanted |= (views->objects[i] = methods[i]->open(options, error)) != NULL;
    if (wanted && !*error)
        return views;
    close_views(views, NULL, NULL, NULL);
    return NULL;
}

static bool start_views(void *self, struct vm *vm, GError **error)
{
    struct views *views = self;
    for (size_t i = 0; i < VIEW_COUNT; i++)
        if (views->objects[i] && methods[i]->start &&
            !methods[i]->start(views->objects[i], vm, error))
            return false;
    story_follow(views->story, vm);
    return true;
}

EXTENSION(open_views, start_views, close_views);
