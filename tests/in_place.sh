#!/usr/bin/env bash
# Usage: [EVERY_BUILD=1] [NEST_SEEDS="1 2 ..."] in_place.sh [PATTERN]
# Segments that run in place: the guests of tests/in_place, or the checks whose names match.
source "$(dirname "$0")/common.sh"
source "$root/tests/in_place/builds.sh"

pattern=${1:-}
machine=(--engine native --cpu x86-64-v3)
kept='.speculation.in_place.kept > 0'
kept_often='.speculation.in_place.kept >= 100'
undone='.speculation.in_place.undone > 0'

check_matching() { [[ ! $1 =~ $pattern ]] || check "in place: $1" "${@:2}"; }

# agrees STATUS CONDITION ARGUMENTS...: the condition is on the statistics of the runs in lockstep.
agrees() {
    local status=$1 condition=$2 name
    shift 2
    run_as plain "${machine[@]}" --plain "$@"
    run_as one "${machine[@]}" --lockstep --workers 1 "$@"
    run_as three "${machine[@]}" --lockstep --workers 3 "$@"
    run_as simulated "${machine[@]}" --simulate 4 "$@"
    run_as real "${machine[@]}" --workers 1 "$@"
    for name in one three simulated real; do
        cmp -s plain.out $name.out || fail "$name: output differs from plain: $(cat $name.err)"
    done
    # One jq for all, since it takes as long to start as a small run does.
    jq -se "map(.run) | unique | map(.exit_status) == [$status]" {plain,one,three,simulated,real}.json >/dev/null ||
        fail "the runs differ, or their status is not $status:" \
            "$(jq -c '[input_filename, .run]' {plain,one,three,simulated,real}.json)"
    expect one "$condition"
    expect three "$condition"
}

# The limit falls in the last row that lingers, so it seemed far off when that visit began. The row
# takes 6 million instructions, and what follows it 4 million.
stops_within_a_visit() {
    run_as whole "${machine[@]}" --plain ./disturbed lingering
    agrees 124 "$kept_often and $undone" --max-instructions $(($(jq .run.instructions whole.json) - 7000000)) \
        ./disturbed lingering
}

ablates() {
    run_as plain "${machine[@]}" --plain ./disturbed early-exit
    run_as ablated "${machine[@]}" --lockstep --workers 1 --ablate in-place ./disturbed early-exit
    same_run plain ablated
    expect ablated '.speculation | .hits > 0 and .in_place.kept == 0 and .in_place.undone == 0'
}

is_shown() {
    run_as shown "${machine[@]}" --simulate 2 --explain --summary --timeline shown.trace ./disturbed early-exit
    jq -se '(.[0].speculation.in_place.kept) as $kept | $kept > 0 and
        $kept == ([.[1].traceEvents[] | select(.name == "hit" and .args.in_place)] | length)' \
        shown.json shown.trace >/dev/null || fail "the timeline does not have every job that was kept"
    grep -q "It writes in place" shown.err && grep -q "in place: kept" shown.err || fail "not told: $(cat shown.err)"
}

# What befalls a worker. One that goes on after a stop must not store into a segment that was undone.
killed() { kill -KILL "$1"; }
stopped() { kill -STOP "$1"; }
paused() { kill -STOP "$1" && sleep 0.02 && kill -CONT "$1"; }

# run_with_fate FATE OPTIONS...: it strikes running workers, from the guest's first line on.
# Fails if it found none.
run_with_fate() {
    local fate=$1 strikes=0 main= worker
    rm -f struck.out struck.json
    timeout -k 5 120 "$ascvm" "${machine[@]}" --stats struck.json "${@:2}" ./disturbed none "$visits" \
        >struck.out 2>struck.err </dev/null &
    while kill -0 $! 2>/dev/null; do
        [[ -s struck.out ]] && worker=$(pgrep -o -r R -P "${main:=$(pgrep -P $!)}") && $fate "$worker" && ((++strikes))
        sleep 0.005
    done 2>/dev/null
    wait $! || fail "status $?: $(cat struck.err)"
    same_run plain struck
    ((strikes > 0))
}

# A signal may find the worker between two segments, so runs repeat until one meets the condition.
struck_so_that() { run_with_fate "${@:2}" && jq -e "$1" struck.json >/dev/null; }

# survives CONDITION FATE OPTIONS...
survives() {
    local visits=1200
    [[ $* != *--lockstep* ]] || visits=150
    run_as plain "${machine[@]}" --plain ./disturbed none "$visits"
    eventually struck_so_that "$@"
}

# has_shape SOURCE BUILD SHAPE
has_shape() {
    local program=./shapes-${2// /}
    [[ -e $program ]] || $2 -o "$program" "$root/tests/in_place/$1" -lm || exit 1
    agrees 0 "$kept" "$program" "$3"
}

# check_shapes SOURCE BUILDS SHAPE...: the shapes take the builds in turn, unless EVERY_BUILD is set.
check_shapes() {
    local -n builds=$2
    local turn=0 shape way
    for shape in "${@:3}"; do
        for way in "${!builds[@]}"; do
            [[ -n ${EVERY_BUILD:-} ]] || ((way == turn % ${#builds[@]})) || continue
            check_matching "$shape, ${builds[way]}" has_shape "$1" "${builds[way]}" "$shape"
        done
        ((turn += 3))
    done
}

random_nests() {
    compile_nests "$1" nests
    agrees 0 true ./nests
}

gcc -O2 -o disturbed "$root/tests/in_place/disturbed.c" || exit 1
for name in source-{behind,ahead} read-{earlier,later}-row write-later-{row,source} \
    colliding-rows longer-row carried-scratch early-exit shorter-range {early,late}-fault timer system-call fork; do
    check_matching "$name" agrees 0 "$kept_often and $undone" ./disturbed "$name"
done
# A worker keeps a store outside its grant to itself, so this one harms nobody.
check_matching write-earlier-source agrees 0 "$kept_often" ./disturbed write-earlier-source
# A store through an index has no box, so it need not run in place.
check_matching colliding-cells agrees 0 true ./disturbed colliding-cells
check_matching "--max-instructions" stops_within_a_visit
check_matching "--ablate" ablates
check_matching "views" is_shown

check_matching "worker killed, in lockstep" survives "$kept_often and $undone" killed --lockstep --workers 1
check_matching "worker paused, in lockstep" survives "$kept_often" paused --lockstep --workers 3
for fate in killed stopped paused; do
    check_matching "worker $fate" survives true $fate --workers 1
done

shapes=(three-dimensions swapping column-walk triangle pivot-row gather scratch-array carried-{sum,maximum}
    calls-and-branches)
check_shapes shapes.c c_builds "${shapes[@]}" two-dimensions row-pointers library-copies many-loops
check_shapes shapes.f90 fortran_builds "${shapes[@]}"

for seed in ${NEST_SEEDS:-1 3 6}; do
    check_matching "random nests $seed" random_nests "$seed"
done
