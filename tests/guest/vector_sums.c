/* Sums in both words of vector registers, which are spilled around a call.
 * loop: .words_folded == 2 and .words_replayed == 2
 * expect: hits */
#include "guest.h"

#include <emmintrin.h>

/* Through a pointer, so that the compiler must take it to clobber every vector register. */
static uint64_t (*volatile draw)(uint64_t) = churn;

int main(void)
{
    __m128d moments = _mm_setzero_pd();
    __m128i counts = _mm_setzero_si128();
    for (uint64_t i = 0; i < 2UL * ITERATIONS; i++) {
        uint64_t value = draw(i);
        double number = (double)(value >> 11) / 9007199254740992.0;
        moments = _mm_add_pd(moments, _mm_set_pd(number, number * number));
        uint64_t triple = value * 3;
        counts = _mm_add_epi32(counts, _mm_set_epi64x((long long)value, (long long)triple));
    }
    const __m128i results[] = {_mm_castpd_si128(moments), counts};
    print_digest(results, sizeof results);
}
