#!/bin/sh
# Usage: freestanding.sh 32|64 OUTPUT [COMPILER FLAGS...]
bits=$1 output=$2
shift 2
exec gcc -m"$bits" -O2 -ffreestanding -fno-pie -fno-stack-protector -mgeneral-regs-only -mno-red-zone \
    -nostdlib -static -no-pie -Wl,-Ttext-segment=0x100000 "$@" -o "$output" "$(dirname "$0")/freestanding.c"
