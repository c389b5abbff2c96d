/* What the manuals leave to the processor, and what emulators tend to miss. The loops outlast the
 * stepper's warm-up, and are long enough to be shared with workers.
 * flags: -D_GNU_SOURCE
 * expect: hits */
#include "guest.h"

#include <emmintrin.h>
#include <setjmp.h>
#include <ucontext.h>

#define ARITHMETIC_FLAGS 0x8d5

static sigjmp_buf recovery;
static volatile uint64_t flags_at_fault;

static void recover(int signal, siginfo_t *info, void *context)
{
    (void)signal, (void)info;
    flags_at_fault = (uint64_t)((ucontext_t *)context)->uc_mcontext.gregs[REG_EFL];
    siglongjmp(recovery, 1);
}

/* The flags are read in another block, which an indirect jump leads to. */
#define FLAGS_AFTER(instruction, value)                                                            \
    ({                                                                                             \
        uint64_t operand = (value);                                                                \
        uint64_t flags;                                                                            \
        __asm__("lea 1f(%%rip), %%rax; cmp %2, %1;" instruction "; jmp *%%rax;"                    \
                "1: lahf; seto %%al; movzwl %%ax, %%eax"                                           \
                : "=&a"(flags), "+&r"(operand)                                                     \
                : "r"(UINT64_C(1) << 62)                                                           \
                : "cc");                                                                           \
        flags;                                                                                     \
    })

static void undefined_flags(void)
{
    uint64_t sum = 0;
    for (uint64_t i = 0; i < ITERATIONS; i++) {
        const uint64_t value = churn(i);
        sum += FLAGS_AFTER("bt $2, %1", value) + 3 * FLAGS_AFTER("imul %1, %1", value) +
               5 * FLAGS_AFTER("shl $7, %1", value) + 7 * FLAGS_AFTER("ror $9, %1", value) +
               11 * FLAGS_AFTER("bsr %1, %1", value);
    }
    printf("%llu\n", (unsigned long long)sum);
}

static void nans_and_denormals(void)
{
    static volatile double zero;
    static volatile double tiny = 5e-324;
    double sum = 0;
    for (uint64_t i = 0; i < ITERATIONS; i++) {
        const double term = i == 1000   ? zero / zero
                            : i == 2000 ? __builtin_nan("7")
                            : i == 500  ? tiny
                                        : (double)(churn(i) >> 40);
        __asm__("addsd %1, %0" : "+x"(sum) : "x"(term));
    }
    print_digest(&sum, sizeof sum);
    printf("%f %#x\n", sum, _mm_getcsr());
}

static void misaligned_accesses(void)
{
    static _Alignas(16) char bytes[32];
    for (volatile int offset = 0; offset <= 16; offset++) {
        if (sigsetjmp(recovery, 1) == 0) {
            __asm__ volatile("paddd (%0), %%xmm0" : : "r"(bytes + offset) : "xmm0", "memory");
            printf("loads at %d\n", offset);
        }
        if (sigsetjmp(recovery, 1) == 0) {
            __asm__ volatile("movaps %%xmm0, (%0)" : : "r"(bytes + offset) : "memory");
            printf("stores at %d\n", offset);
        }
    }
}

static void flags_in_a_signal_context(void)
{
    for (volatile uint64_t i = 0; i < 16; i++) {
        uint64_t value = churn(i);
        if (sigsetjmp(recovery, 1) == 0)
            __asm__ volatile("add %0, %0; imul %0, %0; ud2" : "+r"(value) : : "cc");
        printf("%llx ", (unsigned long long)flags_at_fault & ARITHMETIC_FLAGS);
    }
    printf("\n");
}

int main(void)
{
    handle(SIGSEGV, recover, 0);
    handle(SIGILL, recover, 0);
    undefined_flags();
    nans_and_denormals();
    misaligned_accesses();
    flags_in_a_signal_context();
}
