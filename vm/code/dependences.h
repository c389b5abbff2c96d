/* vm/code/dependences.h - which instructions fed which, over some iterations of a loop.
 *
 * A *node* is an instruction in one calling context, so a function that is called from two places
 * is two sets of nodes, and a return always goes to the same one.
 */
#ifndef ASCVM_VM_CODE_DEPENDENCES_H
#define ASCVM_VM_CODE_DEPENDENCES_H

#include "vm/code/instruction.h"

#include <glib.h>

/* One executed instruction. The ranges may be empty. */
struct execution {
    const struct instruction *instruction;
    guest_addr rsp; /* before it */
    struct range loaded;
    struct range stored;
};

struct node {
    struct instruction instruction;
    guest_addr rsp;
    uint64_t context;
    uint32_t index;
    uint64_t count;      /* of executions */
    GHashTable *inputs;  /* the nodes that produced what it read */
    GHashTable *carried; /* the state bytes through which it fed a later iteration, or NULL */
};

struct dependences {
    GPtrArray *nodes;
    GArray *trace; /* the index of each execution's node, as uint32_t */
    uint32_t iterations;

    GHashTable *by_place;
    GHashTable *writers; /* state byte -> its last writer, and in which iteration */
    GArray *calls;       /* the contexts to return to */
    uint64_t context;
};

/* The first execution must be that of the loop's head, which becomes node 0. */
struct dependences *dependences_create(void);
void dependences_destroy(struct dependences *dependences);
void dependences_add(struct dependences *dependences, const struct execution *execution);

#endif
