/* vm/speculate/cores.h - how many processors this process may really use. */
#ifndef ASCVM_VM_SPECULATE_CORES_H
#define ASCVM_VM_SPECULATE_CORES_H

/* At least 1. Counts the affinity mask, and a container's quota of processor time. */
unsigned usable_cores(void);

#endif
