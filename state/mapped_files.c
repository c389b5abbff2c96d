#include "state/mapped_files.h"

#include <unistd.h>

struct mapped_file *mapped_file_create(struct mapped_file file)
{
    return g_rc_box_dup(sizeof file, &file);
}

static void close_file(gpointer pointer)
{
    struct mapped_file *file = pointer;
    if (file->descriptor >= 0)
        close(file->descriptor);
    g_clear_pointer(&file->contents, g_bytes_unref);
}

void mapped_file_release(struct mapped_file *file)
{
    g_rc_box_release_full(file, close_file);
}

static void clear_mapping(gpointer mapping)
{
    mapped_file_release(((struct file_mapping *)mapping)->file);
}

GArray *file_mappings_create(void)
{
    GArray *table = g_array_new(false, false, sizeof(struct file_mapping));
    g_array_set_clear_func(table, clear_mapping);
    return table;
}

/* The index of the first mapping that ends after `address`. */
static guint search(const GArray *table, guest_addr address)
{
    guint low = 0;
    for (guint high = table->len; low < high;) {
        const guint middle = (low + high) / 2;
        if (file_mappings_item(table, middle)->range.end <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct file_mapping *file_mappings_find(const GArray *table, struct range range)
{
    const guint index = search(table, range.start);
    return index < table->len && file_mappings_item(table, index)->range.start < range.end
               ? file_mappings_item(table, index)
               : NULL;
}

/* Cuts the mapping around `address` in two, and returns the index of the first from there on. */
static guint split_at(GArray *table, guest_addr address)
{
    const guint index = search(table, address);
    if (index == table->len || file_mappings_item(table, index)->range.start >= address)
        return index;
    struct file_mapping *lower = file_mappings_item(table, index);
    struct file_mapping upper = *lower;
    upper.offset = file_mapping_offset(lower, address);
    upper.range.start = lower->range.end = address;
    upper.file = g_rc_box_acquire(upper.file);
    g_array_insert_val(table, index + 1, upper);
    return index + 1;
}

void file_mappings_remove(GArray *table, struct range range)
{
    const guint first = split_at(table, range.start);
    const guint end = split_at(table, range.end);
    if (first < end)
        g_array_remove_range(table, first, end - first);
}

void file_mappings_add(GArray *table, struct range range, struct mapped_file *file, uint64_t offset)
{
    const struct file_mapping mapping = {
        .range = range, .offset = offset, .file = g_rc_box_acquire(file)};
    file_mappings_remove(table, range);
    g_array_insert_val(table, search(table, range.start), mapping);
}
