#include "vm/code/dependences.h"

#include <xxhash.h>

static guint hash_place(gconstpointer pointer)
{
    const struct node *node = pointer;
    return (guint)(node->instruction.address * 31 + node->rsp + node->context);
}

static gboolean same_place(gconstpointer a, gconstpointer b)
{
    const struct node *left = a;
    const struct node *right = b;
    return left->instruction.address == right->instruction.address && left->rsp == right->rsp &&
           left->context == right->context;
}

static void free_node(gpointer pointer)
{
    struct node *node = pointer;
    g_hash_table_unref(node->inputs);
    if (node->carried)
        g_hash_table_unref(node->carried);
    g_free(node);
}

struct dependences *dependences_create(void)
{
    struct dependences *dependences = g_new(struct dependences, 1);
    *dependences = (struct dependences){
        .nodes = g_ptr_array_new_with_free_func(free_node),
        .trace = g_array_new(false, false, sizeof(uint32_t)),
        .by_place = g_hash_table_new(hash_place, same_place),
        .writers = g_hash_table_new_full(NULL, NULL, NULL, g_free),
        .calls = g_array_new(false, false, sizeof(uint64_t)),
    };
    return dependences;
}

void dependences_destroy(struct dependences *dependences)
{
    g_hash_table_unref(dependences->by_place);
    g_hash_table_unref(dependences->writers);
    g_ptr_array_unref(dependences->nodes);
    g_array_unref(dependences->trace);
    g_array_unref(dependences->calls);
    g_free(dependences);
}

static struct node *node_for(struct dependences *dependences, const struct execution *execution)
{
    struct node key = {.instruction = *execution->instruction,
                       .rsp = execution->rsp,
                       .context = dependences->context};
    struct node *node = g_hash_table_lookup(dependences->by_place, &key);
    if (!node) {
        key.index = dependences->nodes->len;
        key.inputs = g_hash_table_new(NULL, NULL);
        node = g_memdup2(&key, sizeof key);
        g_ptr_array_add(dependences->nodes, node);
        g_hash_table_add(dependences->by_place, node);
    }
    return node;
}

struct writer {
    struct node *node;
    uint32_t iteration;
};

enum { GROUP_BYTES = 64 };

/* The writers of the aligned group of bytes around `address`. */
static struct writer *writers_of(struct dependences *dependences, guest_addr address)
{
    gpointer key = GSIZE_TO_POINTER(address / GROUP_BYTES);
    struct writer *group = g_hash_table_lookup(dependences->writers, key);
    if (!group) {
        group = g_new0(struct writer, GROUP_BYTES);
        g_hash_table_insert(dependences->writers, key, group);
    }
    return group;
}

static void read_bytes(struct dependences *dependences, struct node *reader, struct range range)
{
    const struct writer *group = NULL;
    const struct node *last = NULL;
    for (guest_addr byte = range.start; byte < range.end; byte++) {
        if (!group || byte % GROUP_BYTES == 0)
            group = writers_of(dependences, byte);
        const struct writer *writer = &group[byte % GROUP_BYTES];
        if (!writer->node)
            continue;
        if (writer->node != last)
            g_hash_table_add(reader->inputs, writer->node);
        last = writer->node;
        if (writer->iteration == dependences->iterations)
            continue;
        if (!writer->node->carried)
            writer->node->carried = g_hash_table_new(NULL, NULL);
        g_hash_table_add(writer->node->carried, GSIZE_TO_POINTER(byte));
    }
}

static void write_bytes(struct dependences *dependences, struct node *node, struct range range)
{
    for (guest_addr byte = range.start; byte < range.end;) {
        struct writer *group = writers_of(dependences, byte);
        do
            group[byte++ % GROUP_BYTES] = (struct writer){node, dependences->iterations};
        while (byte < range.end && byte % GROUP_BYTES != 0);
    }
}

/* rsp is left out: each node knows its own. */
static void use_lanes(struct dependences *dependences, struct node *node, struct lanes lanes,
                      void (*use)(struct dependences *, struct node *, struct range))
{
    struct range ranges[MAX_LANE_RANGES];
    lanes.gpr &= ~(UINT64_C(0xf) << 4 * RSP);
    for (size_t i = 0, count = lanes_to_ranges(lanes, ranges); i < count; i++)
        use(dependences, node, ranges[i]);
}

static void follow_calls(struct dependences *dependences, const struct instruction *instruction)
{
    GArray *calls = dependences->calls;
    if (instruction->kind == KIND_CALL) {
        g_array_append_val(calls, dependences->context);
        dependences->context =
            XXH3_64bits_withSeed(&instruction->address, sizeof(guest_addr), dependences->context);
    } else if (instruction->kind == KIND_RETURN && calls->len > 0) {
        dependences->context = g_array_index(calls, uint64_t, calls->len - 1);
        g_array_set_size(calls, calls->len - 1);
    }
}

void dependences_add(struct dependences *dependences, const struct execution *execution)
{
    /* The head may lie in a function that each iteration leaves and calls again. */
    const struct node *head = dependences->nodes->len > 0 ? dependences->nodes->pdata[0] : NULL;
    if (head && head->instruction.address == execution->instruction->address &&
        head->rsp == execution->rsp) {
        dependences->context = head->context;
        g_array_set_size(dependences->calls, 0);
    }
    struct node *node = node_for(dependences, execution);
    struct lane_use use = node->instruction.use;
    /* Undefined flags are not worth a dependence. */
    use.read.gpr |= use.maybe_written.gpr;
    use.written.gpr |= use.maybe_written.gpr;
    use.written.other |= use.maybe_written.other;

    dependences->iterations += node->index == 0;
    node->count++;
    g_array_append_val(dependences->trace, node->index);
    use_lanes(dependences, node, use.read, read_bytes);
    read_bytes(dependences, node, execution->loaded);
    use_lanes(dependences, node, use.written, write_bytes);
    write_bytes(dependences, node, execution->stored);
    follow_calls(dependences, &node->instruction);
}
