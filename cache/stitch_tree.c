#include "cache/stitch_tree.h"

#include "cache/stitch.h"
#include "state/threads.h"

#include <stdatomic.h>

/* The main run takes as long to commit a larger entry as to commit its parts. */
#define LARGEST_JOIN MIB(1)

struct slot {
    struct entry *_Atomic entry; /* set last */
    uint64_t ready_at;
};

struct stitch_tree {
    unsigned width;
    unsigned level_count;
    GThreadPool *thread;
    struct stitch_delay delay;
    _Atomic uint64_t joins, lines, nanoseconds;
    struct slot slots[]; /* a heap: the children of slot n are 2n and 2n + 1 */
};

struct task {
    struct stitch_tree *tree;
    unsigned index;
    struct entry *entry;
    uint64_t ready_at;
};

static size_t place_of(const struct stitch_tree *tree, unsigned level, unsigned index)
{
    return (BIT(tree->level_count - 1) + index) >> level;
}

struct stitch_tree *stitch_tree_create(unsigned width, GThreadPool *thread,
                                       struct stitch_delay delay)
{
    unsigned level_count = width < 2 ? 1 : g_bit_storage(width - 1) + 1;
    struct stitch_tree *tree =
        g_atomic_rc_box_alloc0(sizeof *tree + BIT(level_count) * sizeof(struct slot));
    tree->width = width;
    tree->level_count = level_count;
    tree->thread = thread;
    tree->delay = delay;
    return tree;
}

static void clear_tree(gpointer pointer)
{
    struct stitch_tree *tree = pointer;
    for (size_t i = 0; i < BIT(tree->level_count); i++)
        entry_unref(tree->slots[i].entry);
}

void stitch_tree_release(struct stitch_tree *tree)
{
    if (tree)
        g_atomic_rc_box_release_full(tree, clear_tree);
}

static struct entry *join(struct stitch_tree *tree, const struct slot *halves, uint64_t *ready_at)
{
    const struct entry *first = halves[0].entry;
    const struct entry *second = halves[1].entry;
    if (!first || !second || entry_size(first) + entry_size(second) > LARGEST_JOIN)
        return NULL;
    int64_t start = g_get_monotonic_time();
    struct entry *joined = entry_stitch(first, second);
    uint64_t lines = entry_weight(first) + entry_weight(second);
    *ready_at = MAX(halves[0].ready_at, halves[1].ready_at) +
                (uint64_t)(tree->delay.per_join + tree->delay.per_line * (double)lines);
    tree->joins += joined != NULL;
    tree->lines += lines;
    tree->nanoseconds += (uint64_t)(g_get_monotonic_time() - start) * 1000;
    return joined;
}

static void climb(struct task task)
{
    struct stitch_tree *tree = task.tree;
    for (unsigned level = 0; task.entry; level++) {
        size_t place = place_of(tree, level, task.index);
        tree->slots[place].ready_at = task.ready_at;
        tree->slots[place].entry = task.entry;
        bool alone = (task.index >> level | 1) << level >= tree->width;
        task.entry = place == 1 ? NULL
                     : alone    ? entry_ref(task.entry)
                                : join(tree, &tree->slots[place & ~(size_t)1], &task.ready_at);
    }
}

static void run_task(gpointer task, gpointer unused)
{
    (void)unused;
    climb(*(struct task *)task);
    stitch_tree_release(((struct task *)task)->tree);
    g_free(task);
}

void stitch_tree_add(struct stitch_tree *tree, unsigned index, struct entry *entry,
                     uint64_t ready_at)
{
    struct task task = {tree, index, entry_ref(entry), ready_at};
    if (!tree->thread) {
        climb(task);
        return;
    }
    g_atomic_rc_box_acquire(tree);
    g_thread_pool_push(tree->thread, g_memdup2(&task, sizeof task), NULL);
}

unsigned stitch_tree_levels(const struct stitch_tree *tree, unsigned index)
{
    return index == 0 ? tree->level_count : (unsigned)__builtin_ctz(index) + 1;
}

struct stitch_node stitch_tree_node(const struct stitch_tree *tree, unsigned level, unsigned index)
{
    const struct slot *slot = &tree->slots[place_of(tree, level, index)];
    struct entry *entry = slot->entry;
    return (struct stitch_node){entry, entry ? slot->ready_at : 0,
                                MIN(1U << level, tree->width - index)};
}

struct stitch_totals stitch_tree_totals(const struct stitch_tree *tree)
{
    return (struct stitch_totals){tree->joins, tree->lines, tree->nanoseconds};
}

GThreadPool *stitch_thread_create(void)
{
    const sigset_t old = signals_block();
    GThreadPool *thread = g_thread_pool_new(run_task, NULL, 1, true, NULL);
    signals_restore(old);
    return thread;
}
