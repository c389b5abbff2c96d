/* ascvm with one more learner, for counters in Gray code. Usage: add_learner [options] PROG
 * [ARGS...] */
#include <ascvm.h>

static uint64_t from_gray(uint64_t code)
{
    for (unsigned shift = 1; shift < 64; shift *= 2)
        code ^= code >> shift;
    return code;
}

static bool fit(void *stride, const uint64_t *values, size_t count, unsigned bits)
{
    (void)bits;
    *(uint64_t *)stride = from_gray(values[count - 1]) - from_gray(values[count - 2]);
    return true;
}

static uint64_t predict(const void *stride, uint64_t latest, uint64_t distance)
{
    uint64_t count = from_gray(latest) + *(const uint64_t *)stride * distance;
    return count ^ count >> 1;
}

int main(int argc, char **argv)
{
    static const struct ascvm_learner gray = {"gray", sizeof(uint64_t), 2, fit, predict};
    (void)argc;
    return ascvm_add_learner(&gray) ? ascvm_run((const char *const *)argv + 1, NULL) : 1;
}
