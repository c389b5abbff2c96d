#!/usr/bin/env bash
# What guest code can reach on the host, the host's limit on mappings, and memory that is shared with
# processes outside the run. The programs are in tests/mappings.
source "$(dirname "$0")/common.sh"

for source in "$root"/tests/mappings/*.c; do
    gcc -O2 -o "$(basename "$source" .c)" "$source" || exit 1
done

# start_waiting ARGUMENTS...: leaves a run that has printed a line and reads from descriptor 3.
start_waiting() {
    rm -f input waiting.out && mkfifo input
    "$ascvm" "$@" <input >waiting.out &
    run=$!
    exec 3>input
    eventually test -s waiting.out || exit 1
}

parent_is_out_of_reach() {
    start_waiting --engine native ./neighbours
    local base
    base=$(awk '/ascvm-guest/ && $3 == "00000000" { sub("-.*", ""); print; exit }' "/proc/$run/maps")
    echo "$base" >&3
    wait $run
    [[ -n $base && $(tail -1 waiting.out) == "signal 11, value 1" ]] || fail "at $base: $(cat waiting.out)"
}
check "a child cannot store to its parent's memory, even knowing where it lies" parent_is_out_of_reach

# Prints the start and size of each readable mapping beyond the guest's addresses.
readable_in() {
    local range permissions
    while read -r range permissions _; do
        [[ $permissions != r* ]] || echo $((16#${range%-*})) $((16#${range#*-} - 16#${range%-*}))
    done <"/proc/$1/maps" | awk '$1 >= 2 ^ 38'
}

workers_are_fenced() {
    local worker start
    start_waiting --engine native --lockstep --workers 1 ./stray_read 0
    worker=$(pgrep -P $run | head -1)
    readable_in "$worker" >readable
    exec 3>&-
    wait $run
    awk '{ sum += $2 } END { exit !(sum > 0 && sum < 2 ^ 32) }' readable || fail "a worker can read much: $(sort -nk2 readable | tail -1)"
    for start in $(sort -nk2 readable | tail -4 | cut -d' ' -f1); do
        run_as stray --engine native --lockstep --workers 3 ./stray_read "$start"
        expect stray '.run.exit_status == 139 and .speculation.hits > 0'
    done
}
check "a worker can read little beside the guest, and that lies elsewhere in the next run" workers_are_fenced

most_mappings_speculate() {
    run_plain 0 ./crowded 31500 0
    for engine in unicorn native; do
        run_as steady --engine $engine --workers 1 --lockstep ./crowded 31500 0
        same_run $engine steady
    done
}
check "speculation makes do with the mappings that a guest leaves" most_mappings_speculate

limit_is_the_same() {
    run_as plain --engine native --plain ./crowded 40000 0
    run_as steady --engine native --workers 1 --lockstep ./crowded 40000 0
    expect plain '.run.exit_status == 0'
    same_run plain steady
}
check "a guest that maps until it is refused goes on, with speculation or without" limit_is_the_same

check "256 processes with 400 mappings each" run_plain 0 ./crowded 200 255

# with_a_partner ROLE PARTNER'S-ROLE: the partner runs natively.
with_a_partner() {
    for engine in unicorn native; do
        head -c 4096 /dev/zero >page
        timeout 60 ./partner page "$2" &
        run_as guest --engine $engine ./partner page "$1"
        expect guest '.run.exit_status == 0'
        wait $! || fail "the partner of $engine failed"
    done
}
check "atomic instructions are atomic to a process outside" with_a_partner count count
check "a futex and code are shared with a process outside" with_a_partner alone alone
check "the same from a thread, while another waits" with_a_partner joining alone
check "the same from a thread, while another computes" with_a_partner spinning alone
