/* state/host_limits.h - what the machine, and the control groups that this process is in, leave it.
 * A group of either version is bound by its own limits and by those of every group above it. */
#ifndef ASCVM_STATE_HOST_LIMITS_H
#define ASCVM_STATE_HOST_LIMITS_H

#include <stdbool.h>
#include <stdint.h>

/* The least quota of processor time, to the nearest whole core. UINT64_MAX if there is none. */
uint64_t host_quota_of_cores(void);

/* True if more guest memory would soon make Linux kill ascvm, or another program, without a word.
 */
bool host_is_nearly_full(void);

#endif
