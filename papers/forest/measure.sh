#!/usr/bin/env bash
# Usage: measure.sh survey PROGRAM... | measure.sh label
# `survey` lists the loops that take most of the first part of each program's run. `label` reads that
# list, and adds each loop's speedup with one worker. Run it on an otherwise idle machine.
source "$(dirname "$0")/../timing.sh"

run_seconds=${FOREST_SECONDS:-0.2}

# The programs are cut short, which is status 124.
limited() {
    "$@" 2>/dev/null || (($? == 124))
}

# A bundled program gets the largest size that `make bench` gives it.
size_of() {
    grep -oE "(^|[ (])$1(:[0-9]+)+" "$root/papers/bench.sh" | cut -d: -f2- | tr : '\n' | sort -n | tail -1 || true
}

survey() {
    local name=$1 size taken limit=500000000
    size=$(size_of "$name")
    taken=$(seconds out limited "$ascvm" --engine native --plain --max-instructions $limit "$programs/$name" ${size:+"$size"})
    limit=$(calculate "$limit * $run_seconds / $taken" 0)
    limited "$ascvm" analyze --engine native --json loops.json --max-instructions "$limit" "$programs/$name" \
        ${size:+"$size"} >/dev/null
    jq -r --arg run "$name $limit ${size:--}" '.loops[] | select(.share > 0.6) |
        "\($run) \(.address) \(.features | map(tostring) | join(" "))"' loops.json
}

label() {
    local name limit size address features plain taken last=
    while read -r name limit size address features; do
        local run=(--engine native --max-instructions "$limit" "$programs/$name")
        [[ $size == - ]] || run+=("$size")
        [[ $name == "$last" ]] || plain=$(seconds out limited "$ascvm" --plain "${run[@]}")
        last=$name
        taken=$(seconds out limited "$ascvm" --workers 1 --at "$address" "${run[@]}")
        echo "$name $address $features $(calculate "$plain / $taken")" | tr ' ' '\t'
    done
}

if [[ $1 == label ]]; then
    label
else
    for name in "${@:2}"; do survey "$name"; done
fi
