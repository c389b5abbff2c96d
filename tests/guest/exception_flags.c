/* SSE's exception flags, raised late in a loop, and flush-to-zero.
 * flags: -frounding-math
 * expect: hits */
#include "guest.h"

#include <fenv.h>
#include <float.h>
#include <xmmintrin.h>

static volatile double results[ITERATIONS];

static void report(double left, double right)
{
    volatile double operands[] = {left, right};
    feclearexcept(FE_ALL_EXCEPT);
    results[0] = operands[0] / operands[1];
    printf("%#x ", fetestexcept(FE_ALL_EXCEPT));
    printf("%a\n", results[0]);
}

int main(void)
{
    for (int i = 0; i < ITERATIONS; i++)
        results[i] = (double)(churn((uint64_t)i) >> 40 | 1) / (i - ITERATIONS * 9 / 10.0);
    printf("%#x\n", fetestexcept(FE_ALL_EXCEPT));
    report(1, 2);
    report(1, 3);
    report(1, 0);
    report(0, 0);
    report(DBL_MAX, 0.25);
    report(DBL_MIN, 3);
    _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);
    report(DBL_MIN, 3);
}
