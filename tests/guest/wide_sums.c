/* Sums of floats and of doubles that fill 32-byte registers, which are spilled around a call.
 * flags: -march=x86-64-v3 -ffp-contract=off
 * loop: .words_replayed == 8
 * expect: hits */
#include "guest.h"

#include <immintrin.h>

static uint64_t (*volatile draw)(uint64_t) = churn;

int main(void)
{
    __m256 floats = _mm256_setzero_ps();
    __m256d doubles = _mm256_setzero_pd();
    for (uint64_t i = 0; i < 2UL * ITERATIONS; i++) {
        const __m128i bytes = _mm_cvtsi64_si128((long long)draw(i));
        const __m256 terms = _mm256_sqrt_ps(_mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(bytes)));
        floats = _mm256_add_ps(floats, terms);
        doubles =
            _mm256_sub_pd(doubles, _mm256_sqrt_pd(_mm256_cvtps_pd(_mm256_castps256_ps128(terms))));
    }
    const __m256 results[] = {floats, _mm256_castpd_ps(doubles)};
    print_digest(results, sizeof results);
}
