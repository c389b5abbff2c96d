#!/usr/bin/env bash
# Files that earlier builds wrote must still serve. released/write.sh made them.
source "$(dirname "$0")/common.sh"

# replays STEM OPTIONS...: the stored output, and then the stored `run` object.
replays() {
    timeout -k 5 60 "$ascvm" replay --stats replayed.json "${@:2}" "$1.recording" >replayed.out 2>&1
    jq -c .run replayed.json >>replayed.out
    diff "$1.out" replayed.out
}

replays_in_the_other_engine() {
    run_as other replay --engine unicorn "$1.recording"
    expect other ".run.instructions == $(tail -n1 "$1.out" | jq .instructions) and .run.stop == \"exit\""
}

can_be_copied() {
    replays "$1" --record copy.recording && cp "$1.out" copy.out && replays copy
}

leads_to_its_hash() {
    "$ascvm" trace check "$1.trace" | grep -F "$(<"$1.hash")" && "$ascvm" trace dump "$1.trace" >/dev/null
}

model_predicts() {
    replays "$1" --model "$1.model" --workers 1 --lockstep || exit 1
    expect replayed '.speculation.loops[0].model.hits > 0'
}

# Entries serve only the build that computed them, so this build adds its own.
cache_opens_whole() {
    gunzip <"$1.cache.gz" >stored.cache && chmod 600 stored.cache
    "$ascvm" cache info stored.cache | grep -E '^(programs|entries|loops)' | diff "$1.info" - || exit 1
    for _ in cold warm; do replays "$1" --cache stored.cache --workers 1 --lockstep || exit 1; done
    expect replayed '.cache.instructions_recalled > .run.instructions / 2'
}

# Unicorn's undefined flags are in it, and a worker would compute others.
replays_without_workers() {
    run_as simulated replay --simulate 4 "$1.recording"
    expect simulated ".run == $(tail -n1 "$1.out") and .speculation.loops == []"
    grep -q '^ascvm: warning: .*as with --plain' simulated.err || fail "it does not say so"
}

check "format-1: the default engine's recording replays without workers" replays_without_workers \
    "$root/tests/released/format-1/tour-unicorn"
for set in "$root"/tests/released/*/; do
    name=$(basename "$set")
    for recording in "$set"*.recording; do
        check "$name: $(basename "$recording") replays" replays "${recording%.recording}"
    done
    for trace in "$set"*.trace; do
        check "$name: $(basename "$trace") leads to its hash" leads_to_its_hash "${trace%.trace}"
    done
    check "$name: a recording replays in the other engine" replays_in_the_other_engine "${set}loop"
    check "$name: a recording can be copied" can_be_copied "${set}tour-native"
    check "$name: the model predicts" model_predicts "${set}loop"
    check "$name: the cache opens whole" cache_opens_whole "${set}loop"
done
