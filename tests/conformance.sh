#!/usr/bin/env bash
# Usage: conformance.sh torture | csmith FIRST-SEED COUNT
# Programs by others, which never enter the project. Each that passes natively must do the same on
# both engines, with speculation on.
source "$(dirname "$0")/common.sh"

# compare NAME [status]: prints what became of ./program. The torture tests judge themselves, and
# one prints addresses.
compare() {
    if ! timeout 0.5 "${oracle_environment[@]}" ./program >hardware.out 2>/dev/null </dev/null; then
        echo "skipped $1"
        return
    fi
    for engine in unicorn native; do
        if ! timeout -k 5 300 "$ascvm" --engine $engine ./program >guest.out 2>guest.err </dev/null ||
            { [[ -z ${2:-} ]] && ! cmp -s hardware.out guest.out; }; then
            echo "FAILED  $1 on $engine: $(head -c 200 guest.err)"
            return
        fi
    done
    echo "ok      $1"
}

torture() {
    tar -xf /usr/src/gcc-12/gcc-12*.tar.xz --wildcards '*/gcc/testsuite/gcc.c-torture/execute/*' '*/gcc/testsuite/gcc.dg/*.h'
    for source in ./*/gcc/testsuite/gcc.c-torture/execute/{,ieee/}*.c; do
        rm -f program
        gcc -w -O2 -o program "$source" -lm 2>/dev/null
        compare "${source#*/execute/}" status
    done
}

random_programs() {
    local levels=(-O0 -O1 -O2 -O3)
    for ((seed = $1; seed < $1 + $2; seed++)); do
        csmith --seed $seed >random.c
        gcc -w "${levels[seed % 4]}" -I/usr/include/csmith -o program random.c
        compare "csmith $seed"
    done
}

if [[ $1 == torture ]]; then torture; else random_programs "$2" "$3"; fi 2>/dev/null | tee log | grep '^FAILED'
echo "$1: $(grep -c '^ok' log) passed, $(grep -c '^FAILED' log) failed, $(grep -c '^skipped' log) skipped, as they fail or take over 0.5 s natively"
! grep -q '^FAILED' log
