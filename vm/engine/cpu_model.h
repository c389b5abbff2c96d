/* vm/engine/cpu_model.h - the processor that the guest is told it has. */
#ifndef ASCVM_VM_ENGINE_CPU_MODEL_H
#define ASCVM_VM_ENGINE_CPU_MODEL_H

#include "vm/code/instruction.h"

enum cpu_model { CPU_X86_64_V2, CPU_X86_64_V3 };

/* x87, SSE and AVX state, and the size of their xsave image. */
enum { XSAVE_COMPONENTS = 0x7, XSAVE_BYTES = 832 };

struct cpuid {
    uint32_t eax, ebx, ecx, edx;
};

struct cpuid cpu_model_cpuid(enum cpu_model model, uint32_t leaf, uint32_t subleaf);
/* Does to the registers what the cpuid instruction does. */
void cpu_model_identify(enum cpu_model model, struct registers *registers);
bool cpu_model_runs_on_host(enum cpu_model model);

#endif
