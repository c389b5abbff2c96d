#!/usr/bin/env bash
# ascvm analyze, --relax and ascvm infer.
source "$(dirname "$0")/common.sh"

known=$root/tests/loops/known.c

# The class and the flow dependences of the loop at $line, as known.c writes them.
summary='.loops[] | select(.line == $line) | [.class] + ([.dependences[] | select(.kind == "flow") |
    "\(.variable)(\(.distance_vector | map(if type == "number" then "\(.)" else "\(.least).." end) | join(",")))"]
    | unique) | join(" ")'

# known_loop LEVEL ENGINE LINE NAME EXPECTED
known_loop() {
    local found
    "$ascvm" analyze --engine "$2" --json "$4$1.json" "./known$1" "$4" >/dev/null 2>err || fail "$(cat err)"
    found=$(jq -r --argjson line "$3" "$summary" "$4$1.json")
    [[ $found == "$5" ]] || fail "'$found', not '$5'"
}

for build_as in -O1:unicorn -O2:native; do
    level=${build_as%:*}
    gcc -g "$level" -o "known$level" "$known"
    grep -nE '/\* [a-z_]+: ' "$known" | sed -E 's|:.*/\* ([a-z_]+): (.*) \*/| \1 \2|' |
        while read -r line name expected; do
            check "analyze: $name $level" known_loop "$level" "${build_as#*:}" "$line" "$name" "$expected"
        done
done

# has_class PROGRAM NAME CLASS: however the compiler has unrolled or vectorized that loop.
has_class() {
    "$ascvm" analyze --engine native --json shaped.json "$1" "$2" >/dev/null 2>&1
    expect shaped "first(.loops[] | select(.symbol | startswith(\"$2\"))).class == \"$3\""
}

for build_as in gcc:-O0 gcc:-O3 clang:-O0 clang:-O2; do
    "${build_as%:*}" "${build_as#*:}" -o reshaped "$root/tests/loops/reshaped.c"
    grep -oP '/\* \K[a-z_]+: [a-z]+' "$root/tests/loops/reshaped.c" | tr -d : | while read -r name class; do
        check "analyze: $name, ${build_as/:/ }" has_class ./reshaped "$name" "$class"
    done
done

# loop_of NAME: a jq filter for that known loop.
loop_of() {
    echo ".loops[] | select(.line == $(grep -n "/\* $1: " "$known" | cut -d: -f1))"
}

transformations() {
    expect multiply-O2 "$(loop_of multiply) | .transformations | .interchange == \"legal\" and .tiling == \"legal\""
    expect wavefront-O2 "$(loop_of wavefront) | .overlap == \"wavefront\" and .transformations.tiling == \"legal\""
    expect slanted-O2 "$(loop_of slanted) | .transformations |
        .interchange == \"illegal\" and .skewing == \"legal\" and .skew_factor == 1"
    expect scratch_row-O2 "$(loop_of scratch_row) | .transformations.fission == \"illegal\""
    expect map-O2 '.loops[0].transformations.fission == "legal"'
    expect read_ahead-O2 "$(loop_of read_ahead) | .dependences | map([.kind, .distance]) == [[\"anti\", 2]]"
    expect column_sums-O2 "$(loop_of column_sums) | any(.accesses[]; .variable == \"a\" and .reuse == [\"temporal\"])"
}
check "analyze: transformations and reuse" transformations

same_as_plain() {
    local engine
    for engine in unicorn native; do
        run_as plain --engine $engine --plain -- "$@"
        "$ascvm" analyze --engine $engine --json analyzed.json "$@" </dev/null >analyzed.out 2>analyzed.err
        same_run plain analyzed
        expect analyzed '.format == 1 and (.loops | map(.share) | . == (sort | reverse))'
        grep -q 'rests on slices of the observed run' analyzed.err || fail "no caveat: $(cat analyzed.err)"
    done
}
check "analyze: the run is the plain one" same_as_plain ./known-O2 multiply
check "analyze: a shell and its children" same_as_plain sh -c './known-O2 sum; seq 20000 | sort -r | cksum'

stripped() {
    strip -o bare known-O2
    "$ascvm" analyze --engine native --json bare.json ./bare hash_chain 4 >/dev/null 2>&1
    expect bare 'any(.loops[]; .class == "serial" and .line == null and .share > 0.3 and .amdahl_bound > 1.4)'
}
check "analyze: without symbols" stripped
check "analyze: no program" refuses 125 "no program" analyze
check "analyze: an option of another command" refuses 125 "no option --trace" analyze --trace x true
check "analyze: a missing program" refuses 127 "not found" analyze no-such-program

gcc -g -O2 -o breakable "$root/tests/loops/breakable.c"
gcc -O0 -o breakable-O0 "$root/tests/loops/breakable.c"
gcc -O2 -o grid "$root/papers/relaxed/gauss-seidel-grid.c"
gcc -O2 -o clusters "$root/papers/relaxed/k-means-sums.c"
gcc -O2 -o paths "$root/papers/numeric/floyd-warshall.c"

# keeps_output ENGINE MODEL PROGRAM...
keeps_output() {
    run_as exact --engine "$1" --plain -- "${@:3}"
    run_as relaxed --engine "$1" --relax "$2" -- "${@:3}"
    cmp -s exact.out relaxed.out || fail "$(cat relaxed.out), not $(cat exact.out)"
    expect exact 'has("relaxed") | not'
    expect relaxed ".relaxed | .model == \"$2\" and .exact == false"
    expect relaxed '([.relaxed.loops[].instructions] | add) > .run.instructions / 2'
}
for model in stale-reads out-of-order; do
    check "relax: $model merges reductions" keeps_output native $model ./breakable reductions
done
check "relax: reductions in memory" keeps_output native stale-reads ./breakable-O0 reductions
check "relax: reductions, default engine" keeps_output unicorn stale-reads ./breakable reductions
check "relax: Floyd-Warshall" keeps_output native stale-reads ./paths 250
check "relax: Floyd-Warshall, default engine" keeps_output unicorn stale-reads ./paths 100

is_undone() {
    keeps_output "$@"
    expect relaxed '.relaxed.loops[0].refusals > 0'
}
for engine in native unicorn; do
    check "relax: no read is newer than its iteration, $engine" keeps_output $engine stale-reads ./breakable rows_ahead
    for model in stale-reads out-of-order; do
        check "relax: $model undoes a round that needs the kernel, $engine" is_undone $engine $model ./breakable late_call
    done
done

# is_serializable PROGRAM LOOP COMMITS: the loop is named, so that it is tried whatever is foreseen.
is_serializable() {
    local address
    "$ascvm" analyze --engine native --json loops.json "$1" "$2" </dev/null >exact.out 2>/dev/null
    address=$(jq -r "first(.loops[] | select(.symbol | startswith(\"$2\"))).address" loops.json)
    run_as relaxed --engine native --relax out-of-order --at "$address" -- "$1" "$2"
    cmp -s exact.out relaxed.out || fail "$(cat relaxed.out), not $(cat exact.out)"
    expect relaxed ".relaxed.loops[0] | .commits + .conflicts > 0 and .commits >= $3"
}
for program in ./breakable-O0 ./breakable; do
    for row in best_index:0 streak:0 product:0 x87_sum:0 carry:0 unsigned_most:8 last_bit:8 latest:8; do
        check "relax: ${row%:*} in $program" is_serializable $program "${row%:*}" "${row#*:}"
    done
done

merges_arrays() {
    "$ascvm" infer --engine native --tolerance 1e-12 --json clusters.json ./clusters </dev/null >/dev/null
    expect clusters '.best | .commits > 10'
}
check "relax: neighbouring arrays of counts and sums" merges_arrays

# repeats MODEL PROGRAM...: whatever the cores, and unlike the exact run.
repeats() {
    run_as exact --engine native --plain -- "${@:2}"
    run_as first --engine native --relax "$1" -- "${@:2}"
    ! cmp -s exact.out first.out || fail "nothing was relaxed"
    run_as again --engine native --relax "$1" --workers 3 -- "${@:2}"
    same_run first again '.run, .relaxed'
    taskset -c "$(first_core)" "$ascvm" --engine native --relax "$1" --stats alone.json "${@:2}" </dev/null >alone.out
    same_run first alone '.run, .relaxed'
}
check "relax: stale-reads repeats" repeats stale-reads ./grid 150
check "relax: out-of-order repeats" repeats out-of-order ./grid 150
check "relax: a changed result repeats" repeats stale-reads ./breakable recurrence

limited() {
    run_as limited --engine native --relax stale-reads --max-instructions 60000000 -- ./paths 250
    expect limited '.run.instructions == 60000000 and .run.exit_status == 124 and .relaxed.loops[0].commits > 0'
}
check "relax: an instruction limit is exact" limited

lanes_are_confined() {
    local filters=Seccomp_filters main lane confined=0
    "$ascvm" --engine native --relax stale-reads ./breakable endless </dev/null >/dev/null &
    main=$!
    for _ in $(seq 600); do
        confined=0
        for lane in $(pgrep -P $main); do
            [[ $(grep $filters "/proc/$lane/status") == "$(grep $filters /proc/$main/status)" ]] || ((++confined))
        done
        ((confined < 2)) || break
        sleep 0.1
    done
    kill -KILL $main
    ((confined == 2)) || fail "$confined processes have a filter of their own"
}
check "relax: its processes run under seccomp" lanes_are_confined
check "relax: --at outside any loop" refuses 125 "not in a loop" --relax stale-reads --at main ./paths

# infers RESULT LOOP [OPTION...]: under stale-reads, for that function's loop.
infers() {
    echo seed | "$ascvm" infer --engine native --json inferred.json "${@:3}" ./breakable "$2" >inferred.out
    [[ $? == 1 ]] || fail "another status than 1"
    expect inferred "[.trials[] | select(.model == \"stale-reads\" and (.symbol // \"\" | startswith(\"$2\"))) |
        .result] == [\"$1\"]"
    grep -q '^No hot loop can be relaxed' inferred.out || fail "$(cat inferred.out)"
}
check "infer: contention" infers contention chain
check "infer: mismatch" infers mismatch recurrence
check "infer: crash" infers crash links
check "infer: timeout" infers timeout endless --timeout 2

command_works() {
    cp breakable "it's a name"
    echo seed | "$ascvm" infer "./it's a name" reductions >inferred.out || fail "status $?"
    [[ $(tail -1 inferred.out) == "ascvm --relax "* ]] || fail "$(cat inferred.out)"
    [[ $(echo seed | PATH=$(dirname "$ascvm"):$PATH bash -c "$(tail -1 inferred.out)") == $(echo seed | ./breakable reductions) ]] ||
        fail "the command gives another result"
}
check "infer: the command that it prints works" command_works

tolerance() {
    "$ascvm" infer --engine native --json loose.json ./grid 150 </dev/null >/dev/null
    "$ascvm" infer --engine native --json strict.json --tolerance 0 ./grid 150 </dev/null >/dev/null
    expect loose 'any(.trials[]; .result == "success" and .difference > 0 and .difference < 1e-4)'
    expect strict 'any(.trials[]; .result == "mismatch") and .best == null'
}
check "infer: the tolerance" tolerance

files_are_safe() {
    mkdir -p kept/folder && echo mine | tee kept/result kept/doomed >kept/log
    local before
    before=$(find kept -printf '%p %m %T@ %s\n' | sort)
    "$ascvm" infer --engine native --json written.json ./breakable recurrence kept/result </dev/null >/dev/null
    expect written 'any(.trials[]; .result == "mismatch")'
    "$ascvm" infer --json shell.json sh -c 'cd kept && echo more >>log && mv log moved && grep -q more moved &&
        grep -q mine moved && rm doomed && rmdir folder && mkdir new && chmod 0 result && touch result &&
        echo inherited >&7; exit 3' </dev/null >/dev/null 7>>kept/log
    expect shell '.exact.exit_status == 3 and .exact.output_bytes > 10'
    [[ $(find kept -printf '%p %m %T@ %s\n' | sort) == "$before" ]] || fail "$(ls -lR kept)"
}
check "infer: files are compared, and left alone" files_are_safe

links_are_not_their_targets() {
    echo mine >target && ln -s target one && ln -s target other
    "$ascvm" infer --json linked.json sh -c 'echo more >>one && rm one && mv other moved && grep -q more target &&
        grep -q mine moved && ! cat one' </dev/null >/dev/null
    expect linked '.exact.exit_status == 0'
}
check "infer: removing a link leaves its target" links_are_not_their_targets
check "infer: a bad tolerance" refuses 125 "not valid" infer --tolerance much true
