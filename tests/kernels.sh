#!/usr/bin/env bash
# The programs of papers/, at small sizes: the same run however they are built and speculated on.
source "$(dirname "$0")/common.sh"

compile() {
    local source
    source=$(find "$root/papers" -name "$1.*")
    case $source in
    *.cpp) g++ -O2 -o program "$source" ;;
    *.f90) gfortran -O2 -o program "$source" ;;
    *) "${@:2}" -s -o program "$source" -lm ;;
    esac || exit 1
}

# test_kernel EXPECTATIONS NAME SIZE COMPILER...
test_kernel() {
    compile "$2" "${@:4}"
    run_plain 0 ./program "$3"
    run_speculating "$1" ./program "$3"
}

# learns LEARNER NAME SIZE OPTIONS...: it must get hits with no other learner's help.
learns() {
    compile "$2" gcc -O2
    run_as plain --engine native --plain ./program "$3"
    run_as alone --engine native --lockstep --workers 1 --learner "$1" "${@:4}" ./program "$3"
    same_run plain alone
    expect alone "any(.speculation.loops[]; .learners == [\"$1\"] and .hits > 10)"
}

memoizes() {
    compile repeated-calls gcc -O2
    run_as plain --engine "$1" --plain ./program 200
    run_as alone --engine "$1" --workers 0 --lockstep ./program 200
    same_run plain alone
    expect alone '.speculation.instructions_skipped > .run.instructions / 2'
}

names_the_culprit() {
    compile map-sha256 gcc -O2
    run_as chain --engine native --lockstep --workers 1 ./program 5000
    expect chain 'any(.speculation.loops[]; .mispredicted | length > 0)'
}

for run in collatz:15000 ising:40 3sum:220 readmap:900 gemm:90 cov:120 2mm:85 map-increment:7000 \
    map-mulmod:7000 primes:120000 nth-prime:11000 prime-list:120000 prime-gaps:120000 \
    integral:50000 histogram:15000 shuffled-list:500 keyed-chain:250 \
    monte-carlo-{lcg,mulmod,rand}:4000 monte-carlo-xorshift:7000 ray-tracer:70 3mm:70 symm:130; do
    check "kernel ${run%:*}" test_kernel hits "${run%:*}" "${run#*:}" gcc -O2
done
check "kernel map-sha256" test_kernel "" map-sha256 2000 gcc -O2
check "kernel n-body" test_kernel "" n-body 40 gcc -O2
check "kernel n-queens" test_kernel hits n-queens 11 gcc -O2

for run in mandelbrot:70:gcc:-O0 edit-distance:600:clang:-O3 divisors:10000:clang:-O0 spectrum:200:gcc:-O3 \
    medians:400:clang:-O2; do
    IFS=: read -r name size compiler level <<<"$run"
    check "loop $name, $compiler $level" test_kernel hits "$name" "$size" "$compiler" "$level"
done

for learner in stride polynomial affine linear tree logistic neural; do
    check "learner $learner alone" learns $learner map-increment 30000
done
check "memoizes (unicorn)" memoizes unicorn
check "memoizes (native)" memoizes native
check "names what was mispredicted" names_the_culprit
