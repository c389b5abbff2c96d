#include "vm/analysis/nests/feeding.h"

static bool is_within(const struct nest *nest, const struct site *site)
{
    return site->region == nest->region || nest_child(nest, site);
}

bool link_is_inside(const struct nest *nest, const struct link *link)
{
    return link->depth >= nest->region->depth && is_within(nest, link->writer) &&
           is_within(nest, link->reader);
}

const struct carry *link_carry(const struct nest *nest, const struct link *link)
{
    return link->carries[nest->region->depth];
}

void sites_reach_more(const struct nest *nest, const struct site *start, enum direction direction,
                      GHashTable *reached)
{
    g_autoptr(GPtrArray) pending = g_ptr_array_new();
    if (g_hash_table_add(reached, (gpointer)start))
        g_ptr_array_add(pending, (gpointer)start);
    while (pending->len > 0) {
        const struct site *site = g_ptr_array_steal_index(pending, pending->len - 1);
        const GPtrArray *links = direction == BACKWARD ? site->inputs : site->outputs;
        for (guint i = 0; i < links->len; i++) {
            const struct link *link = links->pdata[i];
            struct site *next = direction == BACKWARD ? link->writer : link->reader;
            if (link_is_inside(nest, link) &&
                !(direction == FORWARD_IN_ITERATION && link_carry(nest, link)) &&
                g_hash_table_add(reached, next))
                g_ptr_array_add(pending, next);
        }
    }
}

GHashTable *sites_reached(const struct nest *nest, const struct site *start,
                          enum direction direction)
{
    GHashTable *reached = g_hash_table_new(NULL, NULL);
    sites_reach_more(nest, start, direction, reached);
    return reached;
}
