#include "vm/engine/tracking/handover.h"

#include "vm/engine/backend.h"

void handover_export(const struct engine *engine, struct stop_points *points)
{
    GHashTableIter iterator;
    gpointer probe = NULL;
    points->watch = engine->watch;
    points->floor = engine->floor;
    points->floor_exit = engine->floor_exit;
    points->probe_count = 0;
    for (g_hash_table_iter_init(&iterator, engine->probes);
         points->probe_count < MAX_HANDED_PROBES &&
         g_hash_table_iter_next(&iterator, &probe, NULL);)
        points->probes[points->probe_count++] = GPOINTER_TO_SIZE(probe);
}

void handover_import(struct engine *engine, const struct stop_points *points)
{
    engine_watch(engine, points->watch);
    engine_set_floor(engine, points->floor, points->floor_exit);
    /* Setting a probe may cost a translation, so those that stay are not set again. */
    GHashTable *wanted = g_hash_table_new(NULL, NULL);
    for (uint32_t i = 0; i < points->probe_count; i++) {
        engine_probe(engine, points->probes[i]);
        g_hash_table_add(wanted, GSIZE_TO_POINTER(points->probes[i]));
    }
    g_hash_table_unref(engine->probes);
    engine->probes = wanted;
}

void handover_clear_probes(struct engine *engine)
{
    g_hash_table_remove_all(engine->probes);
}
