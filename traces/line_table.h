#ifndef ASCVM_TRACES_LINE_TABLE_H
#define ASCVM_TRACES_LINE_TABLE_H

/* traces/line_table.h - an item for each line of the state that has been asked for.
 *
 * Lines are found through their pages, so neighbours cost little and come out in order.
 */
#include "state/sparse.h"

enum { RECENT_TABLE_PAGES = 4096 };

struct table_page {
    guest_addr address;
    uint64_t lines;                           /* a mask of those that have an item */
    uint32_t places[PAGE_BYTES / LINE_BYTES]; /* in `items` */
};

struct line_table {
    size_t item_size;
    uint8_t *items;
    size_t count;
    size_t capacity;
    GPtrArray *pages;      /* those that have items */
    GHashTable *all_pages; /* page number -> table_page, with items or not */
    struct table_page *recent[RECENT_TABLE_PAGES];
};

void line_table_open(struct line_table *table, size_t item_size);
void line_table_close(struct line_table *table);
void line_table_clear(struct line_table *table);
/* Puts `pages` in the order of their addresses. */
void line_table_sort(struct line_table *table);

/* NULL if no line of the page has ever had an item. */
struct table_page *line_table_page(struct line_table *table, guest_addr address);
/* The item of the line that holds `address`. A new one is zero. It stays put until the next call.
 */
void *line_table_at(struct line_table *table, guest_addr address);

static inline void *line_table_item(const struct line_table *table, const struct table_page *page,
                                    uint64_t line)
{
    return table->items + page->places[line] * table->item_size;
}

#endif
