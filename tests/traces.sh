#!/usr/bin/env bash
# Traces, their exports, and models: as a user makes and reads them.
source "$(dirname "$0")/common.sh"

gcc -O2 -o map "$root/papers/kernels/map-increment.c"
gcc -O2 -o collatz "$root/papers/kernels/collatz.c"
gcc -O2 -o lcg "$root/papers/carried/monte-carlo-lcg.c" -lm
gcc -O2 -o xorshift "$root/papers/carried/monte-carlo-xorshift.c" -lm
quietly() { "$ascvm" --engine native "$@" >/dev/null; }
quietly --trace map.trace ./map 100000
quietly --trace other.trace ./map 100000 7
quietly --trace steps.trace --trace-level instruction ./collatz 2000

info() { "$ascvm" trace info --json "$1" 2>/dev/null | jq -r "$2"; }

same_whatever_the_workers() {
    "$ascvm" --engine "$1" --workers 0 --trace a.trace ./collatz 30000 >/dev/null
    taskset -c "$(first_core)" "$ascvm" --engine "$1" --workers 3 --learner garbage --trace b.trace ./collatz 30000 >/dev/null
    cmp a.trace b.trace && "$ascvm" trace diff a.trace b.trace && (($(info a.trace '.loops[-1].units') > 100))
}

starts_and_stops() {
    run_as plain --plain ./collatz 2000
    run_as part --trace part.trace --trace-level instruction --trace-start 50000 --trace-records 70 ./collatz 2000
    run_as limited --plain --max-instructions 50070 ./collatz 2000
    same_run plain part
    [[ $(info part.trace '[.first_instruction, .records, .state_hash] | @csv') == "50000,70,$(jq .run.state_hash limited.json)" ]] ||
        fail "wrong part: $(info part.trace .)"
    for symbol in main strtol; do
        quietly --trace part.trace --trace-level block --trace-start $symbol --trace-records 1 ./collatz 2000
        "$ascvm" trace dump part.trace | grep -E "^#0 .* 0x[0-9a-f]+ (strto[a-z]+|$symbol)\b" || fail "not at $symbol"
    done
}

seeks_and_lists() {
    "$ascvm" trace dump steps.trace --from 900000 --count 3 >sought
    "$ascvm" trace dump steps.trace | sed -n '/^#900000 /,/^#900003 /p' | sed '$d' | cmp - sought &&
        grep -E '^#900000 @900000 0x[0-9a-f]+ main\+0x[0-9a-f]+: [a-z]+ ' sought
}

shows_what_a_system_call_wrote() {
    printf 'ABCDEFGH' | "$ascvm" --trace read.trace --trace-level instruction head -c 8 >/dev/null
    "$ascvm" trace dump read.trace | grep -A3 ': syscall' | grep -E -- '-> 0x4847464544434241$'
}

finds_the_first_difference() {
    "$ascvm" trace diff map.trace other.trace >out
    [[ $? == 1 ]] && grep 'initial states differ' out && grep -E '^record [0-9]+ differs' out
}

exports_agree() {
    "$ascvm" trace export map.trace -o map.npz --bits && "$ascvm" trace export map.trace -o map.CSV &&
        "$ascvm" trace export steps.trace -o steps.npz --columns 4 2>/dev/null &&
        /usr/bin/python3 "$root/tests/exports.py" samples map.npz map.CSV steps.npz
}

masks_say_what_each_unit_did() {
    gcc -O2 -o masks -x c - <<'END' || exit 1
volatile long total, scratch, seldom;
__attribute__((noipa)) void tick(long i) { scratch = i; total += scratch; if (i % 4 == 0) seldom++; }
int main(void) { for (long i = 0; i < 2000; i++) tick(i); }
END
    "$ascvm" --engine "$1" --trace masks.trace --at tick ./masks && "$ascvm" trace export masks.trace -o masks.npz &&
        /usr/bin/python3 "$root/tests/exports.py" masks masks.npz
}

# Each iteration of the outer loop takes over 20 million instructions.
# Only the iterations that a survey sees are long.
lengthens_units_that_are_too_short() {
    gcc -O2 -o shrinking -x c - <<'END' || exit 1
volatile long sink;
int main(void) {
    for (long i = 0; i < 1000000; i++)
        for (long k = i < 8 ? 20000 : 3; k > 0; k--) sink = k;
}
END
    quietly --trace shrinking.trace ./shrinking
    (($(info shrinking.trace .records) < 20000)) || fail "$(info shrinking.trace .loops)"
}

follows_a_loop_of_long_iterations() {
    gcc -O2 -o 3sum "$root/papers/kernels/3sum.c"
    quietly --trace long.trace --max-instructions 500000000 ./3sum 3000 2>/dev/null
    [[ $(info long.trace '.loops | max_by(.instructions) | .units > 8 and .instructions / .units > 2e7') == true ]] ||
        fail "$(info long.trace .loops)"
    "$ascvm" trace export long.trace -o long.csv 2>/dev/null
    (($(wc -l <long.csv) > 1000)) || fail "the export took the loop with few units"
}

hit_rate() { jq "$2 | 100 * .hits / (.hits + .misses) | floor" "$1.json"; }

# gains_on_new_input MODEL PROGRAM...
gains_on_new_input() {
    local model=$1
    shift
    run_as plain --engine native --plain "$@"
    run_as online --engine native --workers 1 --lockstep "$@"
    run_as told --engine native --workers 1 --lockstep --model "$model" "$@"
    same_run plain told
    expect told '.speculation.loops[0] | .model.hits > 50 and (.model.abandoned | not)'
    (($(hit_rate told '.speculation.loops[0].model') + 5 >= $(hit_rate online '.speculation.loops[0]'))) ||
        fail "a lower hit rate: $(jq -c '.speculation.loops[0]' told.json online.json)"
}

trains() {
    "$ascvm" train -o "$1.model" --learner "$1" --print map.trace other.trace >report
    grep -E "^whole state +(9[0-9]\.[0-9]|100\.0)% +0\.0% +100\.0%" report || fail "$(head report)"
    [[ $1 != tree ]] || grep -q 'if bit 4 of r.* is 1:' report || fail "no tree was printed"
    gains_on_new_input "$1.model" ./map 150000 3
    expect told ".speculation.loops[0] | .learners == [\"$1\"] and .arrivals_before_first_job == 0"
}

# trains_beside_a_sum PROGRAM LEARNER
trains_beside_a_sum() {
    quietly --trace sum.trace "./$1" 200000
    "$ascvm" train -o sum.model sum.trace >report
    grep " $2 " report && grep ' carried ' report && grep -E 'but carried words +100' report || fail "$(cat report)"
    gains_on_new_input sum.model "./$1" 100000 5
}

the_example_goes_through_scikit_learn() {
    "$ascvm" trace export map.trace -o map.npz && "$ascvm" trace export other.trace -o other.npz &&
        /usr/bin/python3 "$root/docs/examples/train_trees.py" trees.json map.npz || exit 1
    gains_on_new_input trees.json ./map 150000 3
    "$ascvm" trace export other.trace -o predicted.npz --model trees.json &&
        /usr/bin/python3 "$root/tests/exports.py" trees map.npz predicted.npz
}

a_network_from_scikit_learn_predicts_the_same() {
    /usr/bin/python3 "$root/tests/exports.py" network "$ascvm" map.trace
}

a_wrong_model_changes_nothing() {
    "$ascvm" train -o right.model map.trace >/dev/null
    { printf '\357\273\277'; jq '.words[0] |= (.stride = 3.0 | .learner = "STRIDE")' right.model | sed 's/$/\r/'; } >wrong.model
    run_as plain --plain ./map 20000
    run_as told --workers 1 --lockstep --model wrong.model ./map 20000
    same_run plain told
    expect told 'any(.speculation.loops[]; .model.hits == 0 and (.model.misses > 0 or .model.abandoned))'
}

a_truncated_trace_gives_its_complete_chunks() {
    head -c $(($(stat -c %s steps.trace) - 30000)) steps.trace >cut.trace
    "$ascvm" trace check cut.trace >out 2>err
    (($? == 125)) || fail "the check passes: $(cat err)"
    local records
    records=$(info cut.trace .records)
    grep -E "truncated: .* after $records records" err && ((records > 500000 && records < $(info steps.trace .records))) &&
        cmp <("$ascvm" trace dump cut.trace --from $((records - 2)) 2>/dev/null) \
            <("$ascvm" trace dump steps.trace --from $((records - 2)) --count 2)
}

a_full_disk_destroys_nothing() {
    mkdir small earlier
    cp map.trace earlier/kept.trace
    "$ascvm" trace export map.trace -o earlier/kept.npz && "$ascvm" trace export map.trace -o earlier/kept.csv || exit 1
    truncate -s 100 earlier/*
    # shellcheck disable=SC2016
    unshare -rm sh -c 'mount -t tmpfs -o size=64k none small && cd small &&
        cp ../earlier/* .
        "$0" trace export ../map.trace -o kept.npz; "$0" trace export ../map.trace -o kept.csv
        "$0" --trace kept.trace ../map >/dev/null; cat kept.*' "$ascvm" >out 2>err
    [[ $(grep -c '^ascvm: cannot write kept.*No space left' err) == 3 ]] || fail "unclear: $(cat err)"
    cat earlier/* | cmp - out
}

a_failed_run_destroys_nothing() {
    cp map.trace old.trace
    echo '{"program_hash": "", "loop": 0}' | tee old.model >kept.model
    refuses 127 "No such file" --trace old.trace ./missing
    refuses 125 "no symbol 'nowhere'" --trace old.trace --trace-start nowhere ./map
    refuses 125 "not an ascvm trace" train -o old.model map
    cat old.trace* | cmp - map.trace && cat old.model* | cmp - kept.model
}

symbols_stay_text() {
    printf '%s\n' 'volatile long odd __asm__("\"=1,\033[2J\""); int main(void) { while (odd < 3000000) odd++; }' |
        gcc -O2 -o odd -x c - || exit 1
    quietly --trace odd.trace ./odd
    "$ascvm" trace export odd.trace -o odd.csv && grep -F '"X:=1,' odd.csv || fail "the heading is wrong"
    { "$ascvm" trace dump odd.trace; "$ascvm" train -o odd.model odd.trace; } >out
    grep -qF '=1,\x1b[2J' out && ! grep -q $'\e' out
}

# The output's reader is slow, so the export lasts long enough on any machine.
shows_progress_on_a_terminal() {
    mkfifo slow.csv
    timeout 20 sh -c 'exec <slow.csv; sleep 1; cat >/dev/null' &
    timeout 20 script -qec "$ascvm trace export map.trace --bits -o slow.csv" /dev/null </dev/null >terminal
    grep -qE 'ascvm: [a-z ]+: [0-9]+%' terminal
}

is_waiting() { [[ $(cut -d' ' -f3 "/proc/$1/stat") == S ]]; }

# lose_tracker SIGNAL: for the run, while it waits for a unit. Then its tracker dies.
lose_tracker() {
    local tracker
    "$ascvm" --engine native --trace signalled.trace ./collatz 100000000000 2>signalled.err &
    tracker=$(eventually pgrep -P $!) && eventually has_computed "$tracker"
    kill -STOP "$tracker" && eventually is_waiting $!
    kill "-$1" $!
    kill -KILL "$tracker"
    wait $!
}

a_signal_to_both_processes_leaves_a_whole_trace() {
    lose_tracker TERM
    (($? == 143)) && ! grep "was lost" signalled.err && "$ascvm" trace check signalled.trace
}

a_lost_tracker_is_an_error() {
    lose_tracker 0
    (($? == 125)) && grep "tracks the run was lost" signalled.err
}

patched() {
    cp "$1" "$2"
    printf '%b' "$4" | dd of="$2" bs=1 seek="$3" conv=notrunc status=none
}
patched map.trace damaged.trace $(($(stat -c %s map.trace) - 9000)) 'XY'
patched map.trace newer.trace 8 '\x02'
"$ascvm" train -o map.model map.trace >/dev/null
jq '.format = 2' map.model >newer.model
jq '.words[0].column = "rzz"' map.model >column.model
jq '.words[0] += {learner: "tree", inputs: [["rdi", 0]], outputs: [0], trees: [{input: [0], zero: [0], one: [0]}]}' \
    map.model >circle.model

for command in info check "export -o out.npz"; do
    # shellcheck disable=SC2086
    check "trace $command refuses damage" refuses 125 "damaged in the chunk at byte [0-9]" trace $command damaged.trace
done
check "refuses a foreign trace" refuses 125 "not an ascvm trace" trace dump map.model
check "refuses a newer trace" refuses 125 "format version 2" trace info newer.trace
check "refuses a newer model" refuses 125 "newer format" --model newer.model ./map
check "refuses a model for another binary" refuses 125 "another binary" --model map.model ./collatz
check "refuses a model that is not JSON" refuses 125 "not JSON" --model map.trace ./map
check "refuses a model with an unknown column" refuses 125 "'rzz' is not the name" --model column.model ./map
check "refuses a tree with a cycle" refuses 125 "node 0 of tree 0" --model circle.model ./map
check "refuses to train on steps" refuses 125 "no loops" train -o out.model steps.trace
check "refuses an export of no format" refuses 125 "npz or .csv" trace export map.trace -o out.txt
check "refuses to write over an input" refuses 125 "also an input" train -o map.trace map.trace
check "refuses a trace on a full disk" refuses 125 "No space left" --trace /dev/full ./map
check "refuses a level without a trace" refuses 125 "needs --trace" --trace-level block ./map
for engine in unicorn native; do
    check "a trace is the same whatever the workers ($engine)" same_whatever_the_workers $engine
    check "masks say what each unit did ($engine)" masks_say_what_each_unit_did $engine
done
for learner in stride affine linear tree logistic neural; do
    check "trains $learner" trains $learner
done
check "trains beside a sum (affine)" trains_beside_a_sum lcg affine
check "trains beside a sum (gf2)" trains_beside_a_sum xorshift online
for name in starts_and_stops seeks_and_lists shows_what_a_system_call_wrote finds_the_first_difference \
    lengthens_units_that_are_too_short \
    follows_a_loop_of_long_iterations exports_agree the_example_goes_through_scikit_learn a_network_from_scikit_learn_predicts_the_same \
    a_wrong_model_changes_nothing a_truncated_trace_gives_its_complete_chunks a_full_disk_destroys_nothing \
    a_failed_run_destroys_nothing symbols_stay_text shows_progress_on_a_terminal \
    a_signal_to_both_processes_leaves_a_whole_trace a_lost_tracker_is_an_error; do
    check "${name//_/ }" $name
done
