#ifndef ASCVM_VM_ENGINE_PAGING_H
#define ASCVM_VM_ENGINE_PAGING_H

/* vm/engine/paging.h - how a guest with page tables of its own has them consulted. */
#include "state/address.h"

/* Turns a linear address into a physical one, for an access that needs the page flag `need`. With
 * a need of 0 it only looks. */
struct paging {
    void *context;
    bool (*translate)(void *context, guest_addr linear, unsigned need, guest_addr *physical);
};

#endif
