/* papers/carried/monte-carlo.h - prices an option on random paths. The includer defines `uniform`.
 */
#ifndef ASCVM_PAPERS_CARRIED_MONTE_CARLO_H
#define ASCVM_PAPERS_CARRIED_MONTE_CARLO_H

#include "../kernels/kernel.h"

#include <math.h>

enum { PATH_STEPS = 8 };

/* In (0, 1]. */
static double uniform(void);

static inline int price_option(long paths)
{
    double payoff = 0;
    long exercised = 0;
    for (long path = 0; path < paths; path++) {
        double price = 100;
        for (int step = 0; step < PATH_STEPS; step++) {
            double radius = sqrt(-2 * log(uniform()));
            price *= exp(0.07 * radius * cos(2 * M_PI * uniform()));
        }
        if (price > 105) {
            payoff += price - 105;
            exercised++;
        }
    }
    printf("%ld exercised, worth %.17g\n", exercised, payoff / (double)paths);
    return 0;
}

#endif
