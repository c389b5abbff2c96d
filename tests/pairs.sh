#!/usr/bin/env bash
# The options in pairs. Each pair gives the plain run, or is refused with a reason.
source "$(dirname "$0")/common.sh"

gcc -O2 -g -o map "$root/papers/kernels/map-increment.c"
program=(./map 3000)
"$ascvm" --trace map.trace "${program[@]}" >/dev/null
"$ascvm" train -o map.model map.trace >/dev/null
run_as unicorn --plain "${program[@]}"
run_as native --plain --engine native "${program[@]}"

options=(--engine=native --workers=2 --plain --verify --lockstep --simulate=4 --record=made.recording
    --trace=made.trace --tracked --cache=made.cache --model=map.model --explain --report=made.html
    --timeline=made.json --relax=stale-reads --watch --gdb=made.socket)

screen() { tmux -S "$scratch/tmux" -f /dev/null "$@"; }
trap 'screen kill-server 2>/dev/null; rm -rf "$scratch"' EXIT
screen new-session -d -c "$scratch" 'sleep 600'

# until_ended COMMAND...: waits until it succeeds, or the run has ended.
until_ended() {
    until [[ -s made.status ]] || "$@"; do sleep 0.02; done
}
is_shown() { screen capture-pane -p -t :1 2>/dev/null | grep -qF "$1"; }

watch_to_the_end() {
    until_ended is_shown "step 0"
    screen send-keys -t :1 e 2>/dev/null
    until_ended is_shown "[END]"
    screen send-keys -t :1 q 2>/dev/null
}

debug_to_the_end() {
    until_ended grep -qs "waiting for gdb" pair.err
    [[ -s made.status ]] || DEBUGINFOD_URLS='' timeout 60 gdb -q -nx -batch -iex 'set debug-file-directory' \
        -ex 'target remote made.socket' -ex 'break main' -ex continue -ex continue >made.log 2>&1
    [[ ! -e made.log ]] || grep -q "exited normally" made.log || fail "$(cat made.log)"
}

works_or_is_refused() {
    local command
    rm -f made.* pair.*
    printf -v command '%q ' timeout --foreground -k 5 60 "$ascvm" --stats pair.json "$1" "$2" "${program[@]}"
    command+='</dev/null >pair.out 2>pair.err; echo $? >made.status'
    if [[ $* == *--watch* ]]; then
        screen new-window -k -t :1 -c "$scratch" bash -c "$command" || exit 1
        watch_to_the_end
    else
        bash -c "$command" &
        [[ $* != *--gdb* ]] || debug_to_the_end
        wait
    fi
    until_ended false
    case $(<made.status) in
    0) if [[ $* == *relax* ]]; then [[ -s pair.out ]]; else same_run "$(jq -r .run.engine pair.json)" pair; fi ;;
    125) grep -E "^ascvm: --[a-z]+ does not go with --[a-z]+: ." pair.err || fail "no reason: $(cat pair.err)" ;;
    *) fail "$*: $(cat pair.err)" ;;
    esac
}

with_each_later_option() {
    for other in "${options[@]:$1+1}"; do
        works_or_is_refused "${options[$1]}" "$other" || fail "with $other"
    done
}

for ((i = 0; i + 1 < ${#options[@]}; i++)); do
    check "${options[i]%=*} with each later option" with_each_later_option $i
done
