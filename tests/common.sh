# Shared by the test scripts. Each check prints one line that starts with "ok" or "FAILED".
# shellcheck shell=bash
set -u
unset ASCVM_ENGINE
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=$(cd "$root" && realpath "${BUILD:-build}")
ascvm=${ASCVM:-$build/ascvm}
source "$root/tests/waiting.sh"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch" || exit 1

# glibc picks its routines by cpuid, and those with FMA round differently.
oracle_environment=(env -i PATH=/usr/local/bin:/usr/bin:/bin TZ=UTC0
    GLIBC_TUNABLES=glibc.cpu.hwcaps=-AVX,-AVX2,-FMA,-FMA4,-AVX512F)

fail() {
    echo "$*"
    exit 1
}

# check NAME COMMAND...
check() {
    local name=$1 output
    shift
    if output=$("$@" 2>&1); then
        echo "ok      $name"
    else
        echo "FAILED  $name: $output"
    fi
}

# A suite whose programs write files puts them back here.
before_each_run() { :; }

# run_as NAME OPTIONS... -- PROGRAM...: leaves NAME.out, NAME.err and NAME.json.
run_as() {
    local name=$1 command=run
    shift
    [[ $1 != replay ]] || { command=$1 && shift; }
    before_each_run
    timeout -k 5 120 "$ascvm" "$command" --stats "$name.json" "$@" <"${input:-/dev/null}" >"$name.out" 2>"$name.err"
    local status=$?
    [[ $status == "$(jq .run.exit_status "$name.json")" ]] || fail "$name: status $status: $(cat "$name.err")"
}

# same_run A B [FILTER]
same_run() {
    local filter=${3:-.run}
    cmp -s "$1.out" "$2.out" || fail "$2: output differs from $1: $(head -c 300 "$2.out" "$2.err")"
    [[ $(jq -c "$filter" "$1.json") == "$(jq -c "$filter" "$2.json")" ]] ||
        fail "$2: $(jq -c .run "$2.json") differs from $1: $(jq -c .run "$1.json") $(cat "$2.err")"
}

# expect NAME JQ-CONDITION
expect() {
    jq -e "$2" "$1.json" >/dev/null || fail "$1: not $2 in $(jq -c 'del(.manifest, .host)' "$1.json" | head -c 1500)"
}

# run_plain STATUS PROGRAM...: both engines against each other and, unless $virtual, the hardware.
run_plain() {
    local status=$1
    shift
    run_as unicorn --engine unicorn --plain -- "$@"
    run_as native --engine native --plain -- "$@"
    expect unicorn ".run.exit_status == $status"
    same_run unicorn native '.run | del(.engine, .state_hash)'
    [[ -n ${virtual:-} ]] && return
    before_each_run
    ("${oracle_environment[@]}" "$@" <"${input:-/dev/null}" >hardware.out; exit) 2>/dev/null
    [[ $? == "$status" ]] || fail "the native run has another status"
    cmp -s hardware.out unicorn.out || fail "output differs from the native run: $(head -c 300 unicorn.out)"
}

# run_speculating EXPECTATIONS PROGRAM...: after run_plain.
run_speculating() {
    local expectations=$1 engine
    shift
    for engine in unicorn native; do
        run_as one --engine $engine --workers 1 -- "$@"
        run_as three --engine $engine --workers 3 -- "$@"
        run_as steady --engine $engine --workers 1 --lockstep -- "$@"
        run_as garbage --engine $engine --workers 3 --lockstep --learner garbage -- "$@"
        for name in one three steady garbage; do
            same_run $engine $name
        done
        [[ $expectations != *hits* ]] || expect steady '.speculation.instructions_skipped > .run.instructions / 20'
        [[ $expectations != *hits* ]] || expect garbage '.speculation | .hits > 0 and .misses > 0'
        [[ -z ${loop:-} ]] || expect steady ".speculation.loops[0] | $loop"
        [[ $expectations != *misses* ]] || expect steady '.speculation.misses > 0'
    done
}

# traces_lead_to_the_end NAME OPTIONS... PROGRAM...: against that earlier run. Leaves guest.trace.
traces_lead_to_the_end() {
    rm -f guest.trace
    run_as traced --trace guest.trace "${@:2}"
    same_run "$1" traced
    "$ascvm" trace check guest.trace | grep -qF "$(jq -r .run.state_hash "$1.json")" ||
        fail "the trace of ${*:2} leads to another state"
}

# refuses STATUS WORDS ARGUMENTS...
refuses() {
    local status=$1 words=$2
    shift 2
    timeout -k 5 20 "$ascvm" "$@" >out 2>err
    [[ $? == "$status" && ! -s out && $(wc -l <err) == 1 ]] || fail "wrong status or output: $(cat err)"
    grep -q "^ascvm: .*$words" err || fail "unclear: $(cat err)"
}

first_core() {
    taskset -pc $$ | grep -oE ': [0-9]+' | cut -c3-
}

# beside_a_busy_loop COMMAND...: the two share one core.
beside_a_busy_loop() (
    taskset -pc "$(first_core)" $BASHPID
    timeout 120 sh -c 'while :; do :; done' >/dev/null &
    trap 'kill $!' EXIT
    "$@"
)

has_computed() { (($(cut -d' ' -f14 "/proc/$1/stat") >= 20)); }

# interrupted SIGNAL ARGUMENTS...: signals the run once it has had 20 clock ticks of its own.
interrupted() {
    env --default-signal=INT "$ascvm" "${@:2}" &
    eventually has_computed $!
    kill "-$1" $!
    timeout 60 tail --pid=$! -s 0.02 -f /dev/null || kill -KILL $!
    wait $!
}

# directive NAME FILE: see tests/guest/guest.h.
directive() {
    sed -n "s|^ \* $1:* *\([^*]*\).*|\1 |p" "$2"
}

compile_guest() {
    # shellcheck disable=SC2046
    gcc -O2 $(directive flags "$root/tests/guest/$1.c") -o guest "$root/tests/guest/$1.c" -lm || exit 1
}
