#include "vm/speculate/clock.h"

void clock_measure(struct clock *clock, enum cost cost, uint64_t units, uint64_t nanoseconds)
{
    if (clock->is_virtual)
        return;
    clock->units[cost] += units;
    clock->nanoseconds[cost] += nanoseconds;
}

uint64_t clock_charge(struct clock *clock, enum cost cost, uint64_t units, uint64_t start)
{
    if (!clock->is_virtual) {
        uint64_t now = host_nanoseconds();
        clock_measure(clock, cost, units, now - start);
        return now;
    }
    clock->charged[cost] += cost_of(clock->costs, cost, units);
    return clock->virtual_now += cost_of(clock->costs, cost, units);
}
