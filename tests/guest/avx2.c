/* AVX2, FMA and BMI, with gathers and masked moves.
 * flags: -march=x86-64-v3
 * expect: hits */
#include "guest.h"

#include <immintrin.h>

static double table[64];
static double results[ITERATIONS / 4][4];

__attribute__((target("avx2,fma,bmi2"))) int main(void)
{
    for (int i = 0; i < 64; i++)
        table[i] = i / 7.0;
    for (uint64_t i = 0; i < ITERATIONS / 4; i++) {
        uint64_t value =
            _pext_u64(churn(i), 0x5555555555555555) + churn(i + 1) + churn(i + 2) + churn(i + 3);
        __m256i indices = _mm256_and_si256(_mm256_srlv_epi64(_mm256_set1_epi64x((long long)value),
                                                             _mm256_set_epi64x(0, 6, 12, 18)),
                                           _mm256_set1_epi64x(63));
        __m256d sum = _mm256_i64gather_pd(table, indices, 8);
        for (int round = 0; round < 20; round++)
            sum = _mm256_fmadd_pd(sum, _mm256_set1_pd(0.99), _mm256_loadu_pd(table + round));
        _mm256_maskstore_pd(results[i], _mm256_slli_epi64(indices, 63), sum);
    }
    print_digest(results, sizeof results);
}
