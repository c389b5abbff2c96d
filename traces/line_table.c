#include "traces/line_table.h"

#include <string.h>

enum { MOST_IDLE_PAGES = 4096 };

void line_table_open(struct line_table *table, size_t item_size)
{
    *table = (struct line_table){.item_size = item_size,
                                 .pages = g_ptr_array_new(),
                                 .all_pages = g_hash_table_new_full(NULL, NULL, NULL, g_free)};
}

void line_table_close(struct line_table *table)
{
    g_hash_table_unref(table->all_pages);
    g_ptr_array_unref(table->pages);
    g_free(table->items);
}

void line_table_clear(struct line_table *table)
{
    const guint used = table->pages->len;
    for (guint i = 0; i < used; i++)
        ((struct table_page *)table->pages->pdata[i])->lines = 0;
    table->pages->len = 0;
    table->count = 0;
    if (g_hash_table_size(table->all_pages) > used + MOST_IDLE_PAGES) {
        g_hash_table_remove_all(table->all_pages);
        memset((void *)table->recent, 0, sizeof table->recent);
    }
}

static gint by_address(gconstpointer a, gconstpointer b)
{
    return compare_addresses(*(const void *const *)a, *(const void *const *)b);
}

void line_table_sort(struct line_table *table)
{
    /* One entry's lines come in order, and most records are one entry. */
    guint in_order = 1;
    while (in_order < table->pages->len &&
           by_address(&table->pages->pdata[in_order - 1], &table->pages->pdata[in_order]) < 0)
        in_order++;
    if (in_order < table->pages->len)
        g_ptr_array_sort(table->pages, by_address);
}

inline struct table_page *line_table_page(struct line_table *table, guest_addr address)
{
    struct table_page **recent = &table->recent[(address >> PAGE_BITS) % RECENT_TABLE_PAGES];
    if (!*recent || (*recent)->address != page_floor(address))
        *recent = g_hash_table_lookup(table->all_pages, GSIZE_TO_POINTER(address >> PAGE_BITS));
    return *recent;
}

void *line_table_at(struct line_table *table, guest_addr address)
{
    const uint64_t line = address % PAGE_BYTES / LINE_BYTES;
    struct table_page *page = line_table_page(table, address);
    if (!page) {
        page = g_new0(struct table_page, 1);
        page->address = page_floor(address);
        g_hash_table_insert(table->all_pages, GSIZE_TO_POINTER(address >> PAGE_BITS), page);
    }
    if (page->lines & BIT(line))
        return line_table_item(table, page, line);
    if (page->lines == 0)
        g_ptr_array_add(table->pages, page);
    if (table->count == table->capacity) {
        table->capacity = 2 * table->capacity + 1;
        table->items = g_realloc_n(table->items, table->capacity, table->item_size);
    }
    page->lines |= BIT(line);
    page->places[line] = (uint32_t)table->count++;
    return memset(line_table_item(table, page, line), 0, table->item_size);
}
