#!/usr/bin/env bash
# Runs every test, two suites at a time, and ends with the totals.
source "$(dirname "$0")/common.sh"

# libcheck's lines, in the form of the other suites'.
run_check() {
    CK_VERBOSITY=verbose "$build/tests/$1" 2>&1 |
        sed -E 's/^[^:]+:[0-9]+:P:([^:]+):([^:]+):.*/ok      \1: \2/; s/^([^:]+:[0-9]+:[FE]:)/FAILED  \1/' |
        grep -vE '^(Running suite|[0-9]+%: Checks| [a-z]+$)'
    return "${PIPESTATUS[0]}"
}

suite() {
    "$@" || echo "FAILED  $* ended with status $?"
}

{
    suite run_check unit
    suite run_check engine
    suite "$root/tests/command_line.sh"
    suite "$root/tests/programs.sh"
    suite "$root/tests/traces.sh"
    suite "$root/tests/recordings.sh"
    suite "$root/tests/simulation.sh"
    suite "$root/tests/machine.sh"
    suite "$root/tests/installed.sh"
    suite "$root/tests/kernels.sh"
} | tee first.log &
{
    suite "$root/tests/guests.sh"
    suite "$root/tests/real_programs.sh"
    suite "$root/tests/views.sh"
} | tee second.log
wait

failed=$(cat ./*.log | grep -c '^FAILED')
echo "$(cat ./*.log | grep -c '^ok') passed, $failed failed"
((failed == 0))
