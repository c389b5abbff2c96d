#!/usr/bin/env bash
# --simulate: the same run, and the same statistics whatever the host does.
source "$(dirname "$0")/common.sh"

for name in collatz gemm; do
    gcc -O2 -o $name "$root/papers/kernels/$name.c"
done

# repeats_itself ENGINE PROGRAM...: the second time on one core, beside a busy loop.
repeats_itself() {
    run_as plain --engine "$1" --plain "${@:2}"
    run_as first --engine "$1" --simulate 16 "${@:2}"
    OPENBLAS_CORETYPE=Prescott beside_a_busy_loop run_as second --engine "$1" --simulate 16 "${@:2}" || exit 1
    same_run plain first
    same_run first second 'del(.host)'
    expect first '.simulation | .cores == 16 and .speedup > 1.5'
}

speedup() {
    run_as simulated --engine native "$@" ./collatz 2000000
    jq .simulation.speedup simulated.json
}

scales_and_follows_its_costs() {
    local one few many slow unstitched
    one=$(speedup --simulate 1) few=$(speedup --simulate 8) many=$(speedup --simulate 256)
    expect simulated '.speculation | .stitched > 100 and .learners.stride.accuracy > 0.9'
    expect simulated '.simulation | (.seconds_by_cost | add) / .seconds | . > 0.999 and . < 1.001'
    slow=$(speedup --simulate 8 --costs tracked_instruction=1)
    unstitched=$(speedup --simulate 256 --ablate stitching)
    expect simulated '.speculation.stitched == 0'
    jq -en "$one <= 1 and $few > 5 and $few < 8 and $many > 4 * $few and $slow < 2 and $unstitched < $many" ||
        fail "speedups $one, $few, $many, $slow, $unstitched"
}

long_jobs_finish() {
    gcc -O0 -o counter "$root/docs/lessons/counter.c"
    run_as counted --simulate 2 ./counter
    expect counted '.simulation.speedup > 1.5 and .speculation.instructions_wasted < .run.instructions / 10'
}

learns_after_a_slow_replay() {
    echo 'int main(void) { unsigned long x = 1;
        for (long i = 0; i < 200000000; i++) { x ^= x << 13; x ^= x >> 7; x ^= x << 17; }
        return x == 0; }' | gcc -O2 -o xorshift -x c -
    run_as generated --engine native --simulate 2 ./xorshift
    expect generated '.simulation.speedup > 1.3 and any(.speculation.loops[0].learners[]; . == "gf2")'
}

# Each change of the salt is a miss that comes after long jobs.
keeps_a_loop_through_late_surprises() {
    gcc -O2 -o salted -x c - <<'END' || exit 1
static volatile unsigned salt = 1;
int main(void) {
    unsigned sum = 0;
    for (unsigned i = 1; i < 60000; i++) {
        unsigned x = i + salt;
        for (int k = 0; k < 4000; k++) x = x * 69069 + (x >> 7);
        sum += x;
        if (i % 16384 == 0) salt = x;
    }
    return sum == 0;
}
END
    run_as salted --engine native --simulate 2 ./salted
    expect salted '.simulation.speedup > 1.6 and .speculation.misses > 0'
}

# Each function gets the same argument every time, but a state that never repeats, and recording is dear.
bounds_what_memoizing_loses() {
    {
        echo 'static volatile unsigned long state;'
        for number in {1..200}; do
            echo "__attribute__((noipa)) void f$number(int n) { while (n--) state = state * 69069 + $number; }"
        done
        echo "int main(void) { for (int i = 0; i < 100; i++) { $(printf 'f%d(5000); ' {1..200}) } }"
    } | gcc -O2 -o unrepeatable -x c - || exit 1
    run_as unrepeatable --engine native --simulate 1 --costs tracked_instruction=100 ./unrepeatable
    expect unrepeatable '.speculation.hits > 0 and .simulation.speedup > 0.55'
}

# A worker cannot stop at a loop's exit if a call to a library comes next.
sees_the_end_of_a_visit_that_it_skips() {
    gcc -O2 -o steps -x c - <<'END' || exit 1
#include <string.h>
static unsigned now[1 << 15], next[1 << 15];
int main(void) {
    for (int step = 0; step < 200; step++) {
        for (unsigned i = 0; i < 1 << 15; i++) {
            unsigned x = now[i ^ 1] + i;
            for (int k = 0; k < 100; k++) x = x * 69069 + (x >> 7);
            next[i] = x;
        }
        memcpy(now, next, sizeof now);
    }
    return now[5] == 0;
}
END
    run_as steps --engine native --simulate 2 ./steps
    expect steps '.speculation | .hits > 100 and .jobs_dropped < .hits / 4'
}

finds_the_longest_gap() {
    sed 's/4 \* (uint64_t)ITERATIONS/1000000/' "$root/tests/guest/longest_gap.c" |
        gcc -O2 -I"$root/tests/guest" -o gaps -x c - || exit 1
    run_as gaps --engine native --simulate 2 ./gaps
    expect gaps '.simulation.speedup > 1.5'
}

# gains_on CORES SPEEDUP SOURCE SIZE
gains_on() {
    gcc -O2 -o program "$root/papers/$3" -lm -lstdc++ || exit 1
    run_as simulated --engine native --simulate "$1" ./program "$4"
    expect simulated ".simulation.speedup > $2"
}

masks_matter() {
    run_as plain --engine native --plain ./collatz 2000000
    run_as unmasked --engine native --simulate 8 --ablate masks ./collatz 2000000
    same_run plain unmasked
    expect unmasked '.simulation.speedup < 2 and .speculation.misses_by_cause.mispredicted > 0'
}

check "repeats itself (unicorn)" repeats_itself unicorn ./collatz 30000
check "repeats itself (native)" repeats_itself native ./gemm 600
check "scales and follows its costs" scales_and_follows_its_costs
check "long jobs on stack variables finish" long_jobs_finish
check "a generator is learnt when replaying it fails" learns_after_a_slow_replay
check "keeps a loop through late surprises" keeps_a_loop_through_late_surprises
check "bounds what memoizing loses" bounds_what_memoizing_loses
check "sees the end of a visit that it skips" sees_the_end_of_a_visit_that_it_skips
check "a run-in leaves a record alone" finds_the_longest_gap
check "memcpy may write to both stack and heap" gains_on 4 2.5 loops/medians.c 30000
check "iterations that grow turn to copies" gains_on 256 6 loops/mandelbrot.c 900
check "a wide wave is redone once its reads are frozen" gains_on 256 5 numeric/3mm.cpp 400
check "masks matter" masks_matter
check "refuses an unknown cost" refuses 125 "the names are instruction" --simulate 2 --costs speed=1 ./collatz
check "refuses costs without a simulation" refuses 125 "needs --simulate" --costs latency=1 ./collatz
