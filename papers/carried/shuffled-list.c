/* Does costly work on each node of a list that is scattered in memory. */
#include "../kernels/map.h"

struct node {
    struct node *next;
    uint64_t value;
};

int main(int argc, char **argv)
{
    long count = start(argc, argv, 2000);
    struct node *nodes = allocate(count, sizeof *nodes);
    uint64_t sum = 0;

    /* Each node goes in after a random earlier one. */
    for (long i = 1; i < count; i++) {
        struct node *before = &nodes[rand() % i];
        nodes[i] = (struct node){before->next, (uint64_t)rand()};
        before->next = &nodes[i];
    }
    for (const struct node *node = nodes; node; node = node->next) {
        uint64_t value = node->value;
        for (int round = 0; round < 16; round++)
            value = mix(value);
        sum += value;
    }
    printf("sum %llu\n", (unsigned long long)sum);
    free(nodes);
    return 0;
}
