/* traces/tolerance.h - how far apart two programs' outputs are. */
#ifndef ASCVM_TRACES_TOLERANCE_H
#define ASCVM_TRACES_TOLERANCE_H

#include <glib.h>

/* The largest relative difference between decimal numbers at the same place. INFINITY if anything
 * else differs, apart from the spaces that pad a number. */
double output_difference(GBytes *one, GBytes *other);

#endif
