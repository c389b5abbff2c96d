# Tables for bench.sh.
# shellcheck shell=bash
tables+=(guests)

guest_row() {
    measure "hardware qemu native" "${@:2}"
    row "$1" "$(time_of hardware)" "$(time_of qemu)" "$(time_of native)" "$(ratio qemu native)"
}

image_plain() { unicorn_plain --freestanding "$@" || (($? == 1)); }
image() { unicorn --freestanding "$@" || (($? == 1)); }

table_guests() {
    heading "System calls and start-up" Program "Native s" "qemu-user s" "Native engine s" "qemu-user / native engine"
    guest_row "dd, 1,000,000 calls" /bin/dd if=/dev/zero of=/dev/null bs=16 count=500000 status=none
    guest_row "find /usr/include -size +1" /usr/bin/find /usr/include -size +1 -printf x
    guest_row "python3 -c 'import json'" /usr/bin/python3 -I -c 'import json'
    heading "Freestanding images, with a timer at 100 Hz" Image "--plain s" "Speedup over --plain"
    for bits in 32 64; do
        "$root/docs/examples/freestanding.sh" $bits kernel -DCOUNT=2000000
        measure "image_plain image" ./kernel
        row "$bits-bit" "$(time_of image_plain)" "$(ratio image_plain image)"
    done
}
