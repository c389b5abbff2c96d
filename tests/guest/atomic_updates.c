/* Atomic operations of each width, which a worker runs without their locks.
 * expect: hits */
#include "guest.h"

#include <stdatomic.h>

static struct slot {
    _Atomic uint64_t wide;
    _Atomic uint32_t word;
    _Atomic uint16_t half;
    _Atomic uint8_t byte;
    uint64_t seen;
} slots[ITERATIONS];

static _Atomic uint32_t lock;

int main(void)
{
    for (uint64_t i = 0; i < ITERATIONS; i++) {
        struct slot *slot = &slots[i];
        uint64_t value = churn(i);
        uint32_t expected = 0;
        slot->seen = atomic_compare_exchange_strong(&lock, &expected, 1);
        for (int round = 0; round < 3; round++, value = value * 7 + 1) {
            slot->seen += atomic_exchange(&slot->wide, value) ^ atomic_fetch_add(&slot->wide, i);
            slot->seen += atomic_exchange(&slot->word, (uint32_t)value);
            slot->seen += atomic_exchange(&slot->half, (uint16_t)value);
            slot->seen += atomic_fetch_xor(&slot->byte, (uint8_t)value);
            slot->seen += atomic_compare_exchange_strong(&slot->word, &expected, 5) + expected;
        }
        slot->seen += atomic_exchange(&lock, 0);
    }
    print_digest(slots, sizeof slots);
}
