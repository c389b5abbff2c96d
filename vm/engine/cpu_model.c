#include "vm/engine/cpu_model.h"

#include <cpuid.h>
#include <string.h>

/* glibc and libgcc read the feature bits only for vendors they know, and choose their string
 * routines by family and model. These are the first Intel models of each level. */
enum { SIGNATURE_V2 = 0x106a3, SIGNATURE_V3 = 0x306c3, LAST_LEAF = 0xd };
#define FIRST_EXTENDED_LEAF 0x80000000U
#define BIT_SYSCALL (1U << 11)
#define BIT_CLFLUSH (1U << 19)
#define BIT_NX (1U << 20)
#define BIT_RDTSCP (1U << 27)

static struct cpuid features(bool v3)
{
    const uint32_t fpu_and_tsc = 0x11;
    uint32_t ecx = bit_SSE3 | bit_SSSE3 | bit_CMPXCHG16B | bit_SSE4_1 | bit_SSE4_2 | bit_POPCNT;
    if (v3)
        ecx |= bit_FMA | bit_MOVBE | bit_XSAVE | bit_OSXSAVE | bit_AVX | bit_F16C;
    return (struct cpuid){v3 ? SIGNATURE_V3 : SIGNATURE_V2, 0x00010800, ecx,
                          fpu_and_tsc | BIT_CLFLUSH | bit_CMPXCHG8B | bit_CMOV | bit_MMX |
                              bit_FXSAVE | bit_SSE | bit_SSE2};
}

static struct cpuid cache(uint32_t index)
{
    static const struct {
        uint32_t type, level, ways, sets;
    } caches[] = {{1, 1, 8, 64}, {2, 1, 8, 64}, {3, 2, 8, 1024}, {3, 3, 16, 16384}};
    if (index >= sizeof caches / sizeof *caches)
        return (struct cpuid){0};
    return (struct cpuid){caches[index].type | caches[index].level << 5 | 0x100,
                          (caches[index].ways - 1) << 22 | 63, caches[index].sets - 1, 0};
}

static struct cpuid xsave_layout(uint32_t component)
{
    if (component == 0)
        return (struct cpuid){XSAVE_COMPONENTS, XSAVE_BYTES, XSAVE_BYTES, 0};
    return component == 2 ? (struct cpuid){256, XSAVE_BYTES - 256, 0, 0} : (struct cpuid){0};
}

static struct cpuid brand(uint32_t part)
{
    static const char text[48] = "ascvm virtual processor";
    struct cpuid result;
    memcpy(&result, text + part * sizeof result, sizeof result);
    return result;
}

struct cpuid cpu_model_cpuid(enum cpu_model model, uint32_t leaf, uint32_t subleaf)
{
    bool v3 = model == CPU_X86_64_V3;
    switch (leaf) {
    case 0:
        return (struct cpuid){LAST_LEAF, signature_INTEL_ebx, signature_INTEL_ecx,
                              signature_INTEL_edx};
    case 1:
        return features(v3);
    case 2:
        return (struct cpuid){0xff01, 0, 0, 0}; /* "see leaf 4" */
    case 4:
        return cache(subleaf);
    case 7:
        return (struct cpuid){0, v3 && subleaf == 0 ? bit_BMI | bit_AVX2 | bit_BMI2 : 0, 0, 0};
    case 0xd:
        return v3 ? xsave_layout(subleaf) : (struct cpuid){0};
    case FIRST_EXTENDED_LEAF:
        return (struct cpuid){FIRST_EXTENDED_LEAF + 8, 0, 0, 0};
    case FIRST_EXTENDED_LEAF + 1:
        return (struct cpuid){0, 0, bit_LAHF_LM | (v3 ? bit_LZCNT : 0),
                              BIT_SYSCALL | BIT_NX | BIT_RDTSCP | bit_LM};
    case FIRST_EXTENDED_LEAF + 2:
    case FIRST_EXTENDED_LEAF + 3:
    case FIRST_EXTENDED_LEAF + 4:
        return brand(leaf - FIRST_EXTENDED_LEAF - 2);
    case FIRST_EXTENDED_LEAF + 6:
        return (struct cpuid){0, 0, 0x02006040, 0}; /* the second-level cache of leaf 4 */
    case FIRST_EXTENDED_LEAF + 8:
        return (struct cpuid){0x3028, 0, 0, 0}; /* address widths */
    default:
        return (struct cpuid){0};
    }
}

void cpu_model_identify(enum cpu_model model, struct registers *registers)
{
    uint64_t *gpr = registers->gpr;
    struct cpuid answer = cpu_model_cpuid(model, (uint32_t)gpr[RAX], (uint32_t)gpr[RCX]);
    gpr[RAX] = answer.eax;
    gpr[RBX] = answer.ebx;
    gpr[RCX] = answer.ecx;
    gpr[RDX] = answer.edx;
}

bool cpu_model_runs_on_host(enum cpu_model model)
{
    if (model == CPU_X86_64_V2)
        return __builtin_cpu_supports("sse4.2") && __builtin_cpu_supports("popcnt");
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
           __builtin_cpu_supports("bmi2");
}
