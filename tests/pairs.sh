#!/usr/bin/env bash
# The options in pairs. Each pair gives the plain run, or is refused with a reason.
source "$(dirname "$0")/common.sh"

gcc -O2 -g -o map "$root/papers/kernels/map-increment.c"
program=(./map 3000)
"$ascvm" --trace map.trace "${program[@]}" >/dev/null
"$ascvm" train -o map.model map.trace >/dev/null
run_as unicorn --plain "${program[@]}"
run_as native --plain --engine native "${program[@]}"

# --watch and --gdb need a terminal and a debugger; views.sh has those.
options=(--engine=native --workers=2 --plain --verify --lockstep --simulate=4 --record=made.recording
    --trace=made.trace --tracked --cache=made.cache --model=map.model --explain --report=made.html
    --timeline=made.json --relax=stale-reads)

works_or_is_refused() {
    rm -f made.*
    timeout -k 5 60 "$ascvm" --stats pair.json "$1" "$2" "${program[@]}" >pair.out 2>pair.err
    case $? in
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
