#include "state/ranges.h"

GArray *ranges_create(void)
{
    return g_array_new(false, false, sizeof(struct range));
}

size_t ranges_search(const struct range *ranges, size_t count, guest_addr address)
{
    size_t low = 0;
    while (low < count) {
        size_t middle = (low + count) / 2;
        if (ranges[middle].end <= address)
            low = middle + 1;
        else
            count = middle;
    }
    return low;
}

bool ranges_intersect(const struct range *ranges, size_t count, struct range range)
{
    size_t index = ranges_search(ranges, count, range.start);
    return index < count && ranges[index].start < range.end;
}

void ranges_add(GArray *set, struct range range)
{
    const struct range *items = ranges_items(set);
    guint first = (guint)ranges_search(items, set->len, range.start == 0 ? 0 : range.start - 1);
    guint last = first;
    for (; last < set->len && items[last].start <= range.end; last++) {
        range.start = MIN(range.start, items[last].start);
        range.end = MAX(range.end, items[last].end);
    }
    if (last > first)
        g_array_remove_range(set, first, last - first);
    g_array_insert_val(set, first, range);
}

void ranges_remove(GArray *set, struct range range)
{
    guint index = (guint)ranges_search(ranges_items(set), set->len, range.start);
    while (index < set->len && ranges_items(set)[index].start < range.end) {
        struct range old = ranges_items(set)[index];
        struct range kept[] = {{old.start, range.start}, {range.end, old.end}};
        g_array_remove_index(set, index);
        for (size_t i = 0; i < G_N_ELEMENTS(kept); i++)
            if (kept[i].start < kept[i].end)
                g_array_insert_val(set, index++, kept[i]);
    }
}
