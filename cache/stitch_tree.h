/* cache/stitch_tree.h - joins the entries of one round in pairs, then pairs of pairs, and so on.
 *
 * The *node* of level k at index i, a multiple of 2^k, covers the 2^k entries from i on, or as many
 * as the round has. So the main run takes a round of n entries in about log n steps at worst.
 */
#ifndef ASCVM_CACHE_STITCH_TREE_H
#define ASCVM_CACHE_STITCH_TREE_H

#include "cache/entry.h"

/* When a join is ready, after its later half is. */
struct stitch_delay {
    double per_join;
    double per_line;
};

struct stitch_node {
    struct entry *entry; /* NULL if it is not there yet, or its halves would not join */
    uint64_t ready_at;
    unsigned count; /* of the entries that it covers */
};

struct stitch_tree;

/* With a `thread`, joins are made there while the caller goes on. Without one they are made at
 * once. */
struct stitch_tree *stitch_tree_create(unsigned width, GThreadPool *thread,
                                       struct stitch_delay delay);
/* Accepts NULL. Joins that are under way keep it alive. */
void stitch_tree_release(struct stitch_tree *tree);

/* Takes a reference. */
void stitch_tree_add(struct stitch_tree *tree, unsigned index, struct entry *entry,
                     uint64_t ready_at);

/* The levels of the nodes that start at `index` are those below this. */
unsigned stitch_tree_levels(const struct stitch_tree *tree, unsigned index);
/* The entry is borrowed from the tree. */
struct stitch_node stitch_tree_node(const struct stitch_tree *tree, unsigned level, unsigned index);

struct stitch_totals {
    uint64_t joins;
    uint64_t lines;
    uint64_t nanoseconds; /* on the host */
};

struct stitch_totals stitch_tree_totals(const struct stitch_tree *tree);

/* For `stitch_tree_create`; free it with g_thread_pool_free. */
GThreadPool *stitch_thread_create(void);

#endif
