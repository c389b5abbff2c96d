#!/usr/bin/env bash
# Usage: guests.sh [NAME...]
# Each program in tests/guest: natively, plainly and speculating, on both engines; then traced and replayed.
source "$(dirname "$0")/common.sh"

test_guest() {
    local source=$root/tests/guest/$1.c status virtual loop
    status=$(directive status "$source")
    virtual=$(directive virtual "$source")
    loop=$(directive loop "$source")
    compile_guest "$1"
    run_plain $((status)) ./guest
    run_speculating "$(directive expect "$source")" ./guest
    for way in native:loop native:block unicorn:loop unicorn:instruction; do
        traces_lead_to_the_end "${way%:*}" --engine "${way%:*}" --trace-level "${way#*:}" ./guest
    done
    run_as recorded --engine native --record guest.recording ./guest
    run_as replayed replay guest.recording
    same_run native replayed
}

names=("$@")
((${#names[@]} > 0)) || mapfile -t names < <(basename -s .c "$root"/tests/guest/*.c)
for name in "${names[@]}"; do
    check "guest $name" test_guest "$name"
done
