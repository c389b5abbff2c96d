#!/usr/bin/env bash
# The command line: refusals, limits, the guest's world, and what becomes of workers.
source "$(dirname "$0")/common.sh"

gcc -O2 -o collatz "$root/papers/kernels/collatz.c"
gcc -O2 -o world "$root/tests/guest/world.c"
gcc -O2 -o divide "$root/tests/guest/fault_divide.c"
echo 'int main(void) { for (;;) ; }' | gcc -O2 -o forever -x c -

printf '#!/bin/sh\r\n' >script
head -c 3000 collatz >truncated
{ head -c 18 collatz; printf '\267\0'; tail -c +21 collatz; } >foreign
{ head -c 4 collatz; printf '\1'; tail -c +6 collatz; } >narrow
: >empty
cp collatz unexecutable
chmod +x script truncated foreign narrow empty
chmod -x unexecutable
gcc -O2 -Wl,--dynamic-linker=/no/such/ld.so -o orphan "$root/papers/kernels/collatz.c"
mkfifo fifo

check "refuses a missing file" refuses 127 "No such file" ./missing
check "refuses a name that is not on PATH" refuses 127 "write ./collatz" collatz
check "refuses a script with Windows line ends" refuses 126 "line ends" ./script
check "refuses a truncated ELF file" refuses 126 "truncated" ./truncated
check "refuses a foreign ELF file" refuses 126 "another processor" ./foreign
check "refuses a 32-bit ELF file" refuses 126 "64-bit" ./narrow
check "refuses an empty file" refuses 126 "not an ELF" ./empty
check "refuses a directory" refuses 126 "not a regular file" /tmp
check "refuses a FIFO" refuses 126 "not a regular file" ./fifo
check "refuses a file without execute permission" refuses 126 "chmod" ./unexecutable
check "refuses a missing interpreter" refuses 126 "/no/such/ld.so" ./orphan
check "refuses no program" refuses 125 "no program"
check "refuses an unknown option" refuses 125 "no option --fast" --fast ./collatz
check "refuses a missing value" refuses 125 "needs a value" --workers
check "refuses an option as a value" refuses 125 "needs a value" --stats --summary ./collatz
check "refuses an empty value" refuses 125 "needs a value" --report= ./collatz
check "refuses - as a file" refuses 125 "/dev/stdout" --stats - ./collatz
check "suggests the option that was meant" refuses 125 "try --workers" -worker 2 ./collatz
check "suggests --env" refuses 127 "write --env A=b" A=b ./collatz
check "refuses a stack too small to start" refuses 125 "64K to 1G" --stack-size 64 ./collatz
check "refuses a bad number" refuses 125 "whole number" --workers -1 ./collatz
check "refuses a bad size" refuses 125 "not a size" --memory-limit 99999999999T ./collatz
check "refuses a bad engine" refuses 125 "unicorn or native" --engine qemu ./collatz
check "refuses a bad learner" refuses 125 "no learner" --learner oracle ./collatz
check "refuses a bad policy" refuses 125 "the policies are adaptive, newage" --policy oracle ./collatz
check "refuses an unknown tuning number" refuses 125 "the names are allowance" --tune speed=1 ./collatz
check "refuses one out of range" refuses 125 "a number from 0 to 1" --tune income=2 ./collatz
check "refuses a bad symbol" refuses 125 "no symbol" --at nowhere ./collatz
check "refuses an unwritable --stats file" refuses 125 "cannot write" --stats no/such/file ./collatz
check "refuses to write --stats over a program" refuses 125 "is a program" --stats ./collatz 100
check "refuses a script as its file, whatever follows" refuses 125 "is a program" --stats ./script ./collatz 100
check "refuses to write it over a script" refuses 125 "value of --stats" --stats ./script input
check "escapes control characters" refuses 127 '\\x1b\[2J\\x0a' $'./\e[2J\n'
check "stops at --memory-limit" refuses 124 "memory-limit" --memory-limit 20M sort -S 100M /dev/zero

help_and_version() {
    "$ascvm" --help | grep -q -- --max-instructions && "$ascvm" --version | grep -qE '^ascvm [0-9]' &&
        ! "$ascvm" --help >/dev/full
}

options_end_at_the_program() {
    [[ $("$ascvm" run --plain echo --summary -- x 2>&1) == "--summary -- x" ]]
}

fault_message() {
    "$ascvm" --engine "$1" ./divide 2>&1 >/dev/null |
        grep -E 'SIGFPE at 0x[0-9a-f]+ \(main\+0x[0-9a-f]+\) after [0-9]+ instructions: div rdx'
}

exact_limits() {
    for limit in 0 1 77777 3000001 9000002 20000003; do
        run_as plain --engine "$1" --plain --max-instructions $limit ./collatz
        run_as steady --engine "$1" --lockstep --workers 2 --max-instructions $limit ./collatz
        expect plain ".run | .instructions == $limit and .exit_status == 124"
        same_run plain steady
    done
    expect steady '.speculation.hits > 0'
    run_as distant --engine "$1" --max-instructions 9000000000000000 ./collatz 1000
    expect distant '.run.stop == "exit"'
    run_as endless --engine "$1" --max-instructions 5000000 ./forever
    expect endless '.run.instructions == 5000000'
}

verifies() {
    run_as verified --engine "$1" --verify --lockstep --workers 3 ./collatz 20000
    expect verified '.run.exit_status == 0 and .speculation.hits > 0 and .speculation.stitched > 0'
}

lockstep_ignores_load() {
    gcc -O2 -o gemm "$root/papers/kernels/gemm.c"
    for cache in "" --cache=steady.cache; do
        run_as quiet --engine "$1" --lockstep --workers 2 $cache ./gemm 130
        rm -f steady.cache*
        beside_a_busy_loop run_as loaded --engine "$1" --lockstep --workers 2 $cache ./gemm 130 || exit 1
        rm -f steady.cache*
        expect quiet '.speculation.hits > 0'
        diff <(jq '.speculation, .cache' quiet.json) <(jq '.speculation, .cache' loaded.json) || exit 1
    done
}

overrides() {
    run_as found --lockstep --workers 1 ./collatz 20000
    for field in address symbol; do
        run_as told --lockstep --workers 1 --period 50 --learner last,stride \
            --at "$(jq -r ".speculation.loops[0].$field" found.json)" ./collatz 20000
        same_run found told
        expect told '.speculation | .hits > 0 and (.loops | length == 1 and .[0].period == 50)'
    done
}

the_world_follows_the_seed() {
    SECRET=1 run_as first --env A=b=c ./world short
    run_as again --env A=b=c ./world short
    run_as seeded --env A=b=c --seed 1 ./world "a much longer argument"
    same_run first again
    expect first '.run.unknown_syscalls == {"syscall_999": 1}'
    grep -qx A=b=c first.out && ! grep -q SECRET first.out || fail "wrong environment"
    [[ $(head -1 first.out) == "$(head -1 seeded.out)" ]] || fail "the stack moved"
    [[ $(sed -n 2p first.out) != "$(sed -n 2p seeded.out)" ]] || fail "the seed is ignored"
    SECRET=1 "$ascvm" --inherit-env ./world | grep -q SECRET
}

files_keep_their_dates() {
    for _ in {1..20}; do
        echo >input
        [[ $("$ascvm" stat -c %Y input) == "$(stat -c %Y input)" ]] || fail "a new input looks written by the run"
    done
}

cpu_models() {
    echo 'int main(void) { return !!__builtin_cpu_supports("avx2"); }' | gcc -O2 -o features -x c -
    run_as low ./features
    run_as high --cpu x86-64-v3 ./features
    expect low '.run.exit_status == 0'
    expect high '.run.exit_status == 1'
}

says_which_cpu_a_program_needs() {
    echo 'int main(void) { return 0; }' >nothing.c
    gcc -Wl,-z,x86-64-v3 -o needs3 nothing.c
    gcc -Wl,-z,x86-64-v4 -o needs4 nothing.c
    gcc -Wl,-z,x86-64-v3 -shared -o needs3.so nothing.c
    gcc -o links3 nothing.c -Wl,--no-as-needed ./needs3.so
    for program in needs3 links3; do
        "$ascvm" --engine "$1" ./$program 2>&1 | grep "^ascvm: .*--cpu x86-64-v3" || fail "$program: no hint"
        "$ascvm" --engine "$1" --cpu x86-64-v3 ./$program || fail "$program: the hint is wrong"
    done
    "$ascvm" --engine "$1" ./needs4 2>&1 | grep "^ascvm: .*needs x86-64-v4" || fail "needs4: no hint"
    [[ -z $("$ascvm" --engine "$1" sh -c 'exit 127' 2>&1) ]]
}

the_environment_chooses_the_engine() {
    ASCVM_ENGINE=native run_as chosen true
    ASCVM_ENGINE=qemu run_as overridden --engine unicorn --record true.recording true
    ASCVM_ENGINE='' run_as empty true
    ASCVM_ENGINE=native run_as replayed replay true.recording
    echo '_start: hlt' | gcc -nostdlib -static -Wl,-e,0x401000 -o halts -x assembler -
    ASCVM_ENGINE=native run_as image --freestanding ./halts
    expect chosen '.run.engine == "native"'
    for name in overridden empty replayed image; do
        expect $name '.run | .engine == "unicorn" and .stop != "error"'
    done
    ASCVM_ENGINE=qemu refuses 125 "ASCVM_ENGINE: .*unicorn or native" true
}

# The guests sleep in real time, all at once.
suggests_the_native_engine() {
    local slow=(--clock host sleep 3.1)
    script -qec "$ascvm ${slow[*]}" /dev/null </dev/null >terminal.hint &
    "$ascvm" --summary "${slow[@]}" 2>summary.hint &
    "$ascvm" "${slow[@]}" 2>redirected.quiet &
    "$ascvm" --summary --engine unicorn "${slow[@]}" 2>option.quiet &
    ASCVM_ENGINE=unicorn "$ascvm" --summary "${slow[@]}" 2>variable.quiet &
    "$ascvm" --summary true 2>short.quiet
    wait
    [[ $(grep -c -- '--engine native' ./*.hint ./*.quiet | grep -v :0) == $'./summary.hint:1\n./terminal.hint:1' ]]
}

logs_system_calls() {
    "$ascvm" --strace cat $'a\nb' 2>&1 | grep -F 'openat(-100, "a\nb", 0, 0) = -1 ENOENT'
}

pipes_read_alike() {
    printf 'abcdef' | "$ascvm" --stats whole.json cat >whole.out
    { printf 'abc'; sleep 0.02; printf 'def'; } | "$ascvm" --stats parts.json cat >parts.out
    { printf 'abc'; sleep 2; printf 'def'; } | "$ascvm" --stats idle.json cat >idle.out
    # On a busy machine even the short pause can look idle, and then the statistics must say so.
    jq -e .run.depends_on_timing parts.json >/dev/null || same_run whole parts
    expect whole '.run.depends_on_timing | not'
    expect idle '.run.depends_on_timing'
    cmp whole.out idle.out
}

a_closed_pipe_ends_the_run() {
    "$ascvm" yes 2>err | head -1
    [[ ${PIPESTATUS[0]} == 141 && ! -s err ]]
}

a_signal_leaves_statistics() {
    interrupted TERM --engine "$1" --stats ended.json ./forever
    expect ended '.run | .stop == "interrupted" and .exit_status == 143'
}

# Workers are stopped, crashed and killed for as long as the run lasts.
abused_workers_cost_only_time() {
    local size=$2 signals=(STOP SEGV KILL) sent=0
    run_as plain --engine "$1" --plain ./collatz "$size"
    "$ascvm" --engine "$1" --workers 2 --stats abused.json ./collatz "$size" >abused.out 2>abused.err &
    local run=$!
    while kill -0 $run 2>/dev/null; do
        pkill "-${signals[sent % 3]}" -n -P $run && sent=$((sent + 1))
        sleep 0.02
    done
    wait $run
    ((sent >= 3)) || fail "only $sent signals reached a worker"
    same_run plain abused
}

tuning_is_listed_and_obeyed() {
    run_as usual --engine native --simulate 4 ./collatz 300000
    run_as tuned --engine native --simulate 4 --tune Job_Units=8 --tune income=0.5,first_width=1 ./collatz 300000
    same_run usual tuned
    expect tuned '.manifest.options.tuning | .job_units == 8 and .income == 0.5 and .first_width == 1'
    expect tuned ".speculation.hits > 2 * $(jq .speculation.hits usual.json)"
    diff <("$ascvm" --tune help | awk '/^  [a-z]/ { print $1 }') <(jq -r '.manifest.options.tuning | keys_unsorted[]' usual.json)
}

the_newage_policy_gains() {
    run_as plain --engine native --plain ./collatz 2000000
    run_as newage --engine native --simulate 4 --policy NewAge ./collatz 2000000
    run_as real --engine native --workers 2 --policy newage ./collatz 2000000
    same_run plain newage && same_run plain real
    expect plain '.manifest.options.policy == "adaptive"'
    expect newage '.manifest.options.policy == "newage" and .simulation.speedup > 2'
}

# The guest goes on until it is told to stop, so however busy the machine is, the workers get their turn.
the_real_time_policy_gets_hits() {
    mkfifo events
    "$ascvm" --engine "$1" --workers 1 --timeline events --stats timed.json ./collatz 100000000000 2>timed.err &
    local run=$!
    { timeout 60 grep -cm20 '"ph":"X","name":"hit"' >hits; kill $run; cat >/dev/null; } <events
    wait $run
    rm events
    [[ $(<hits) == 20 ]] || fail "$(<hits) hits: $(cat timed.err)"
    expect timed '.speculation.instructions_skipped > 0 and (.manifest.options.lockstep | not)'
}

# lacks_workers CALL ERRNO WORDS: where the host refuses that system call. Both programs would speculate.
lacks_workers() {
    [[ -e refuse ]] || gcc -O2 -o refuse "$root/tests/refuse.c" -lseccomp || exit 1
    local program=(sh -c './collatz 30000; ./collatz 30000')
    run_as plain --plain "${program[@]}"
    ./refuse "$1" "$2" "$ascvm" --workers 3 --lockstep --stats alone.json "${program[@]}" </dev/null >alone.out 2>alone.err
    same_run plain alone
    [[ $(wc -l <alone.err) == 1 ]] && grep -q "^ascvm: running without workers: $3" alone.err || fail "$(cat alone.err)"
}

workers_lack_memory() {
    run_as plain --engine "$1" --plain ./collatz 30000
    (ulimit -d 2000000 && run_as alone --engine "$1" --workers 3 --lockstep ./collatz 30000) || exit 1
    same_run plain alone
    [[ $(wc -l <alone.err) == 1 ]] && grep -q 'without workers: cannot get memory.*ulimit -d' alone.err || fail "$(cat alone.err)"
}

are_gone() { ! ps -o stat= -p "$1" | grep -qv Z; }

no_worker_outlives_the_run() {
    "$ascvm" --workers 2 ./collatz 100000000 &
    local run=$! workers
    workers=$(eventually pgrep -d, -P $run)
    local found=$?
    kill -KILL $run
    ((found == 0)) || fail "no worker started"
    eventually are_gone "$workers"
}

for name in help_and_version options_end_at_the_program overrides the_world_follows_the_seed cpu_models \
    files_keep_their_dates the_environment_chooses_the_engine suggests_the_native_engine \
    tuning_is_listed_and_obeyed the_newage_policy_gains \
    logs_system_calls pipes_read_alike a_closed_pipe_ends_the_run no_worker_outlives_the_run; do
    check "${name//_/ }" $name
done
for engine in unicorn native; do
    for name in fault_message exact_limits verifies lockstep_ignores_load a_signal_leaves_statistics \
        says_which_cpu_a_program_needs the_real_time_policy_gets_hits workers_lack_memory; do
        check "${name//_/ } ($engine)" $name $engine
    done
done
check "says once that workers cannot be forked" lacks_workers clone 11 "cannot fork.*ulimit -u"
check "says once that workers cannot be confined" lacks_workers seccomp 38 "cannot confine.*seccomp"
check "abused workers cost only time (unicorn)" abused_workers_cost_only_time unicorn 1000000
check "abused workers cost only time (native)" abused_workers_cost_only_time native 5000000
