#!/usr/bin/env bash
# Usage: soak.sh RUNS [FIRST-SEED]
# Seeded runs of the guests and of random loop nests, on any engine, with any workers, some of which are
# crashed, killed or stopped. Each must equal the plain run, and leave no process, file or heap block behind.
source "$(dirname "$0")/common.sh"
source "$root/tests/in_place/builds.sh"

mapfile -t guests < <(basename -s .c "$root"/tests/guest/*.c)
engines=(unicorn native)
manners=("" "" --lockstep "--lockstep --learner garbage" --verify)
faults=("" "" "" "" "" "" "" "" KILL KILL KILL KILL SEGV SEGV SEGV STOP)
leak_checker=$(gcc -print-file-name=liblsan.so)
export TMPDIR=$scratch/temporary
mkdir "$TMPDIR"

for guest in "${guests[@]}"; do
    compile_guest "$guest"
    mv guest "$guest.program"
done

# The program has one name in every run, since a guest may look at it.
soak_once() {
    RANDOM=$1
    local guest=${guests[RANDOM % ${#guests[@]}]} engine=${engines[RANDOM % 2]} workers=$((RANDOM % 5))
    local manner=${manners[RANDOM % ${#manners[@]}]} fault=${faults[RANDOM % ${#faults[@]}]} preload=
    local plain=$guest.$engine.$((RANDOM % 3))
    rm -f guest
    if (($1 % 5 == 0)); then
        guest=nests engine=native plain=nests.0
        rm -f "$plain.json"
        compile_nests "$1" guest
    else
        ln "$guest.program" guest
    fi
    [[ -e $plain.json ]] || run_as "$plain" --engine "$engine" --seed "${plain##*.}" --plain ./guest
    # The leak checker cannot load Unicorn, and waits for ever if a fault hits its own child process.
    [[ $engine != native || -n $fault || $((RANDOM % 2)) != 0 ]] || preload=$leak_checker
    # A run in lockstep waits long for a stopped worker.
    [[ $fault != STOP || $manner != --lockstep* ]] || fault=KILL
    rm -f soaked.json
    # shellcheck disable=SC2086
    LD_PRELOAD=$preload setsid "$ascvm" --engine "$engine" --seed "${plain##*.}" --workers $workers $manner \
        --stats soaked.json ./guest >soaked.out 2>soaked.err </dev/null &
    local run=$!
    while [[ -n $fault ]] && sleep "0.0$((RANDOM % 30 + 5))" && kill -0 $run 2>/dev/null; do
        pkill "-$fault" -n -P $run && echo >>faults
    done
    wait $run
    same_run "$plain" soaked
    ! grep -A12 LeakSanitizer soaked.err || fail "$guest leaks"
    ! pgrep -s $run -r RSDT || fail "$guest left a process"
    [[ -z $(ls -A "$TMPDIR") ]] || fail "$guest left a file"
}

: >faults
for ((seed = ${2:-1}; seed < ${2:-1} + $1; seed++)); do
    check "seed $seed" soak_once $seed
done | tee log | grep -v '^ok'
echo "$(grep -c '^ok' log) of $1 runs agreed, with $(wc -l <faults) faults in workers"
! grep -q '^FAILED' log
