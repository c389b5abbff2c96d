/* loader/isa_level.h - the x86-64 level that loaded ELF files say they need. The dynamic linker
 * refuses to start a program unless `cpuid` advertises that level. */
#ifndef ASCVM_LOADER_ISA_LEVEL_H
#define ASCVM_LOADER_ISA_LEVEL_H

#include "state/memory.h"

/* The highest N for which a file in `memory` needs x86-64-vN, or 0. */
unsigned isa_level_needed(const struct memory *memory);

#endif
