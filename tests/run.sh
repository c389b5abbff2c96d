#!/usr/bin/env bash
# Runs every test, two suites at a time, and ends with the totals.
source "$(dirname "$0")/common.sh"

# libcheck's lines, in the form of the other suites'.
run_check() {
    CK_VERBOSITY=verbose "$build/tests/$1" 2>&1 |
        sed -E 's/^[^:]+:[0-9]+:P:([^:]+):([^:]+):.*/ok      \1: \2/; s/^([^:]+:[0-9]+:[FE]:)/FAILED  \1/' |
        grep -vE '^(Running suite|[0-9]+%: Checks| [a-z_]+$)'
    return "${PIPESTATUS[0]}"
}

suite() {
    "$@" || echo "FAILED  $* ended with status $?"
}

# Each of two lanes takes the next suite that nobody has, longest first.
lane() {
    for name in guests kernels real_programs everyday in_place views caches analysis traces engine command_line programs unit \
        manual simulation mappings outputs recordings released machine pairs installed; do
        mkdir "$name.taken" 2>/dev/null || continue
        if [[ -e $root/tests/$name.sh ]]; then suite "$root/tests/$name.sh"; else suite run_check $name; fi
    done
}

lane | tee first.log &
lane | tee second.log
wait

failed=$(cat ./*.log | grep -c '^FAILED')
echo "$(cat ./*.log | grep -c '^ok') passed, $failed failed"
((failed == 0))
