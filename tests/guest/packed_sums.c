/* Floats that are summed side by side, and then across their register, through overflow and NaN.
 * loop: .words_replayed >= 2
 * expect: hits */
#include "guest.h"

#include <pmmintrin.h>

__attribute__((target("sse3"))) int main(void)
{
    __m128 sums = _mm_setzero_ps();
    __m128 total = _mm_setzero_ps();
    for (uint64_t i = 0; i < 2UL * ITERATIONS; i++) {
        const uint64_t value = churn(i);
        const float number = (float)(value >> 40) / 16777216.0F;
        const float extreme = i < 4000 ? 1 : i < 5000 ? 1e38F : -__builtin_inff();
        sums = _mm_add_ps(sums, _mm_set_ps(number * extreme, -0.0F, number * number, number));
        const __m128 pairs = _mm_hadd_ps(sums, _mm_shuffle_ps(sums, sums, 0x1b));
        total = _mm_add_ss(total, pairs);
    }
    print_digest(&sums, sizeof sums);
    printf("%a\n", (double)_mm_cvtss_f32(total));
}
