#!/usr/bin/env bash
# Freestanding images: the whole machine, without Linux.
source "$(dirname "$0")/common.sh"

# test_image BITS EXPECTATION FLAGS...
test_image() {
    local kind=()
    [[ $1 == 32 ]] || kind=(--freestanding)
    "$root/docs/examples/freestanding.sh" "$1" image "${@:3}" || exit 1
    run_as plain --plain "${kind[@]}" ./image
    expect plain '.run.exit_status == 1'
    run_as one --workers 1 "${kind[@]}" ./image
    run_as steady --workers 2 --lockstep --verify "${kind[@]}" ./image
    run_as garbage --workers 2 --lockstep --learner garbage "${kind[@]}" ./image
    run_as recorded --record "image.$BASHPID" "${kind[@]}" ./image
    run_as replayed replay "image.$BASHPID"
    for name in one steady garbage replayed; do
        same_run plain $name
    done
    expect steady "$2"
    for level in loop block; do
        traces_lead_to_the_end plain --trace-level $level "${kind[@]}" ./image
    done
    "$ascvm" trace dump --count 40 guest.trace | grep -q "lgdt \[$([[ $1 == 32 ]] && echo e || echo r)sp" || fail "wrong listing"
    [[ $1 == 64 ]] || timeout 20 qemu-system-i386 -kernel image -display none -serial stdio -nic none -no-reboot \
        -device isa-debug-exit,iobase=0xf4 </dev/null >expected.out
    cmp expected.out plain.out
}

for paging in "" -DPAGING; do
    count=20000 expectation='.speculation.instructions_skipped > .run.instructions / 4'
    [[ -z $paging ]] || count=500 expectation='.speculation.hits == 0'
    for bits in 32 64; do
        check "$bits-bit image $paging" test_image $bits "$expectation" -DCOUNT=$count $paging
    done
done

assemble() {
    echo ".globl _start; _start: $2" | gcc -nostdlib -static -no-pie -o "$1" -x assembler -
}

echoes_its_input() {
    assemble echoing 'mov $0x3fd, %edx; 1: in %dx, %al; test $1, %al; jz 1b
        mov $0x3f8, %edx; in %dx, %al; out %al, %dx; cmp $10, %al; jne _start; hlt'
    [[ $(echo typed | timeout 20 "$ascvm" --freestanding ./echoing) == typed ]]
}

assemble undefined ud2
assemble narrowing 'xor %eax, %eax; mov %rax, %cr4; hlt'
assemble halting hlt
assemble stray 'mov 0x7ee00020, %eax'
check "echoes its input" echoes_its_input
check "reports a triple fault" refuses 139 "triple fault.*exception 6" --freestanding ./undefined
check "refuses long mode without PAE" refuses 139 "triple fault.*exception 13" --freestanding ./narrowing
check "reports a missing device" refuses 139 "no memory or device behind address 0x7ee00020" --freestanding ./stray
check "suggests --freestanding" refuses 139 "use --freestanding" ./halting
check "refuses an image in the native engine" refuses 125 "default engine" --engine native --freestanding ./halting
check "refuses a Linux program as an image" refuses 126 "-static" --freestanding /bin/true
