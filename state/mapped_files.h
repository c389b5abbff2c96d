/* state/mapped_files.h - which part of which file each range of a memory shows. */
#ifndef ASCVM_STATE_MAPPED_FILES_H
#define ASCVM_STATE_MAPPED_FILES_H

#include "state/address.h"

#include <glib.h>

/* Counted by reference. A private mapping is read again through `descriptor` or `contents`. */
struct mapped_file {
    uint64_t device, inode;
    int descriptor;   /* owned; or -1 */
    GBytes *contents; /* owned; or NULL */
    bool is_private;
    bool is_anonymous; /* no process outside the run can map it */
    bool may_change;
};

struct file_mapping {
    struct range range;
    uint64_t offset;
    struct mapped_file *file;
    /* What an engine has been told about the file's end; 0 for nothing. */
    guest_addr present_page, absent_page;
};

struct mapped_file *mapped_file_create(struct mapped_file file);
void mapped_file_release(struct mapped_file *file);

static inline bool is_same_file(const struct mapped_file *a, const struct mapped_file *b)
{
    return a->device == b->device && a->inode == b->inode;
}

static inline uint64_t file_mapping_offset(const struct file_mapping *mapping, guest_addr address)
{
    return mapping->offset + (address - mapping->range.start);
}

/* A table is a sorted array of mappings, owned by the caller. */
GArray *file_mappings_create(void);
/* Replaces whatever lay in the range, and takes a reference of its own. */
void file_mappings_add(GArray *table, struct range range, struct mapped_file *file,
                       uint64_t offset);
void file_mappings_remove(GArray *table, struct range range);
/* The first mapping that overlaps `range`, or NULL. It lasts until the table changes. */
struct file_mapping *file_mappings_find(const GArray *table, struct range range);

static inline struct file_mapping *file_mappings_item(const GArray *table, guint index)
{
    return &g_array_index(table, struct file_mapping, index);
}

#endif
