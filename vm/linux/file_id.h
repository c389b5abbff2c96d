/* vm/linux/file_id.h - names a file of the host's, also as the key of a hash table. */
#ifndef ASCVM_VM_LINUX_FILE_ID_H
#define ASCVM_VM_LINUX_FILE_ID_H

#include <glib.h>
#include <stdint.h>
#include <sys/stat.h>

struct file_id {
    uint64_t device;
    uint64_t inode;
};

static inline struct file_id file_id_of(const struct stat *status)
{
    return (struct file_id){status->st_dev, status->st_ino};
}

static inline guint file_id_hash(gconstpointer id)
{
    return (guint)((const struct file_id *)id)->inode;
}

static inline gboolean file_id_equal(gconstpointer a, gconstpointer b)
{
    const struct file_id *first = a;
    const struct file_id *second = b;
    return first->device == second->device && first->inode == second->inode;
}

#endif
