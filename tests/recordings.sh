#!/usr/bin/env bash
# Recordings and their replays.
source "$(dirname "$0")/common.sh"

gcc -O2 -o collatz "$root/papers/kernels/collatz.c"
"$ascvm" --record sort.recording sort -R <(seq 30000) >sort.out

replays_without_its_files() {
    mkdir -p world/folder && cd world || exit 1
    cp /bin/ls /usr/bin/sort . && seq 5000 >numbers && seq 7 >../input
    input=../input run_as ../sorted --engine "$1" --seed 9 --env $'ODD=\xff%41' --record ../sorted.recording ./sort -R numbers - missing
    run_as ../written --engine "$1" --record ../written.recording ./sort -o output numbers
    run_as ../listed --engine "$1" --record ../listed.recording ./ls -lR
    cd .. && rm -r world input && mkdir world && cd world || exit 1
    for name in sorted written listed; do
        run_as ../replayed replay ../$name.recording
        (cd .. && same_run $name replayed '[.run, .manifest.input_hash]' && cmp $name.err replayed.err) || exit 1
    done
    [[ -z $(ls -A) && -s ../listed.out && -s ../sorted.err ]]
}

one_recording_serves_a_study() {
    cp collatz gone
    run_as recorded --engine native --record study.recording --trace recorded.trace ./gone 30000
    rm gone
    run_as steady replay --workers 3 --lockstep study.recording
    run_as simulated replay study.recording --simulate 8
    run_as traced replay --trace replayed.trace study.recording
    run_as copied replay --record copy.recording study.recording
    run_as again replay copy.recording
    for name in steady simulated traced copied again; do same_run recorded $name; done
    expect steady '.speculation | .hits > 0 and (.loops[0].symbol | startswith("main+"))'
    "$ascvm" trace diff recorded.trace replayed.trace || exit 1
    run_as other replay --engine unicorn study.recording
    same_run recorded other '.run | del(.engine, .state_hash)'
    run_as short replay --max-instructions 1000000 study.recording
    expect short '.run | .instructions == 1000000 and .exit_status == 124'
}

an_interrupted_run_replays_up_to_there() {
    interrupted INT --engine native --record ended.recording --stats ended.json ./collatz 1000000000
    run_as replayed replay ended.recording
    expect ended '.run.stop == "interrupted"'
    expect replayed ".run == $(jq .run ended.json)"
}

libraries_are_not_recorded_for_each_child() {
    for count in 3 30; do
        run_as recorded --record $count.recording sh -c "seq $count | xargs -n1 echo"
    done
    run_as replayed replay 30.recording
    same_run recorded replayed
    (($(stat -c %s 30.recording) < 2 * $(stat -c %s 3.recording)))
}

# reports WORDS RECORDING: whatever the guest had printed by then.
reports() {
    "$ascvm" replay "$2" >out 2>err
    [[ $? == 125 ]] && grep -E "^ascvm: .*$1" err || fail "unclear: $(cat err)"
}

# What a process outside stores into shared memory is not recorded.
diverges() {
    echo before >shared && rm -f mapped
    { eventually test -e mapped && echo after! 1<>shared; } | "$ascvm" --record outside.recording ./peek "$@" >/dev/null
    reports "$words" outside.recording
}

gcc -O2 -x c -o peek - <<'END'
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>
char copy[8];
int main(int count, char **words) {
    const char *shared = mmap(0, 8, PROT_READ, MAP_SHARED, open("shared", O_RDONLY), 0);
    if (creat("mapped", 0600) < 0 || read(0, copy, 1) != 0) return 1;
    if (count > 1) return write(1, shared, 6) != 6;
    __asm__ volatile("movsb" : : "S"(shared), "D"(copy) : "memory");
    _exit(0);
}
END
cp sort.recording damaged.recording
printf XY | dd of=damaged.recording bs=1 seek=900000 conv=notrunc status=none
head -c $(($(stat -c %s sort.recording) * 2 / 3)) sort.recording >cut.recording
"$ascvm" --trace true.trace true

check "refuses a damaged recording" refuses 125 "damaged in the chunk at byte [0-9]*: .* after [0-9]* instr" replay damaged.recording
check "reports a truncated recording" reports "after [0-9]+ instructions, at .*truncated" cut.recording
words="after [0-9]+ instructions, at write: it diverged" check "reports where a replay diverges" diverges printing
words="diverged .* state_hash is" check "reports another final state" diverges
check "refuses to replay a trace" refuses 125 "not a recording but a trace" replay true.trace
check "refuses another seed for a replay" refuses 125 "would change the run" replay --seed 3 sort.recording
check "refuses to write over the recording" refuses 125 "two purposes" replay --stats sort.recording sort.recording
check "refuses a recording on a full disk" refuses 125 "No space left" --record /dev/full true
for engine in unicorn native; do
    check "replays without its files ($engine)" replays_without_its_files $engine
    rm -rf world
done
for name in one_recording_serves_a_study an_interrupted_run_replays_up_to_there \
    libraries_are_not_recorded_for_each_child; do
    check "${name//_/ }" $name
done
