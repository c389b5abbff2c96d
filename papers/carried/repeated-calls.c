/* Calls a costly function again and again on a few inputs, each chosen by the last result. */
#include "../kernels/map.h"

static __attribute__((noinline)) uint64_t costly(uint64_t input)
{
    for (int round = 0; round < 200; round++)
        input = mix(input);
    return input;
}

int main(int argc, char **argv)
{
    long count = start(argc, argv, 200);
    uint64_t hash = (uint64_t)rand();
    for (long i = 0; i < count; i++)
        hash = hash * 31 + costly((hash >> 40) % 12);
    printf("hash %llu\n", (unsigned long long)hash);
    return 0;
}
