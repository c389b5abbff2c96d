/* Instructions that Unicorn gets wrong or that show the host, run often enough to leave the
 * stepper. */
#include "guest.h"

#include <math.h>

static uint64_t frames(uint64_t value)
{
    __asm__ volatile("sub $256, %%rsp; push %%rbp; enter $16, $0; mov %0, -8(%%rbp); enter $32, $2;"
                     "mov -8(%%rbp), %0; leave; leave; pop %%rbp; add $256, %%rsp"
                     : "+a"(value)
                     :
                     : "memory");
    return value;
}

static void check_system_call(void)
{
    register uint64_t r11 __asm__("r11");
    uint64_t rcx = 0;
    uint64_t after = 0;
    uint64_t number = 39;
    __asm__ volatile("cmp %%eax, %%eax; syscall; 1: lea 1b(%%rip), %2"
                     : "+a"(number), "=c"(rcx), "=r"(after), "=r"(r11)
                     :
                     : "cc");
    REQUIRE(rcx == after && (r11 & 0x8d5) == 0x44);
}

static void check_state_image(void)
{
    _Alignas(16) unsigned char image[512];
    double kept = 2.5;
    __asm__ volatile("fxsave64 %1; pxor %0, %0; fxrstor64 %1" : "+x"(kept), "=m"(image));
    REQUIRE(kept == 2.5);
}

int main(void)
{
    static __thread uint64_t local = 5;
    uint64_t digest = 0;
    for (uint64_t i = 1; i < 3000; i++) {
        uint64_t value = churn(i);
        uint64_t count = i % 5;
        __asm__("shrq %%cl, %1; adc $0, %0" : "+r"(digest), "+m"(value) : "c"(i % 63 + 1) : "cc");
        __asm__("jrcxz 2f; 1: add %1, %0; loop 1b; 2:" : "+r"(digest), "+c"(count) : : "cc");
        local += frames(value);
        digest = digest * 31 + local + (uint64_t)(fmodl(1e17L + (long double)i, 0.7L) * 1e15L);
    }
    check_system_call();
    check_state_image();
    printf("%llx %La\n", (unsigned long long)digest, expl(1.5L));
}
