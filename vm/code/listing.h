/* vm/code/listing.h - instructions as text for people. */
#ifndef ASCVM_VM_CODE_LISTING_H
#define ASCVM_VM_CODE_LISTING_H

#include "vm/code/instruction.h"

/* Such as "mov dword ptr [rax], 1". The caller frees it. */
char *listing_of(const struct instruction *instruction);

#endif
