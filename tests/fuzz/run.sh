#!/usr/bin/env bash
# Usage: run.sh [READER...]
# Fuzzes each reader for FUZZ_SECONDS, from inputs that ascvm makes here. A failing input is left in build/fuzz.
source "$(dirname "$0")/../common.sh"
set -e

mkdir trace model elf
gcc -O2 -o map "$root/papers/kernels/map-increment.c"
"$ascvm" --trace map.trace ./map 3000 >/dev/null
for learner in stride affine linear tree logistic; do
    "$ascvm" train -o model/$learner --learner $learner map.trace >/dev/null
done
printf '%s' '{"format": 1, "program_hash": "", "loop": 4198400, "period": 1, "words": [
    {"column": "rax", "part": "low", "learner": "wrapping", "lowest": 0, "stride": 1, "modulus": 5},
    {"column": "xmm0.0", "learner": "float", "stride": 0.5}, {"column": "0x404040", "learner": "carried"}]}' >model/others

printf '%s\n' '.globl _start' '_start: mov $9999, %ecx' '1: push %rcx' 'pop %rax' 'loop 1b' 'mov $60, %eax' 'syscall' |
    gcc -nostdlib -static -Wl,-z,noseparate-code -o elf/tiny -x assembler -
head -c 4096 map >elf/dynamic
"$root/docs/examples/freestanding.sh" 32 elf/multiboot -Wl,-z,noseparate-code
for level in loop block instruction; do
    "$ascvm" --trace trace/$level --trace-level $level --trace-records 20 --period 7 elf/tiny || true
done
# Items alone: a mapping, a fill, a change, masks and a unit.
printf '\203\200\200\10\200\40\3\201\377\77\2ab\200\3\1a\1\206\1\1\207\1\1\1\5\212\11\1' >trace/items

for reader in ${*:-trace model elf}; do
    "$build/fuzz/$reader" -max_total_time="${FUZZ_SECONDS:-60}" -timeout=20 -print_final_stats=1 \
        -artifact_prefix="$build/fuzz/$reader-" "$reader" 2>log || { tail -40 log; exit 1; }
    echo "$reader: $(grep -oE 'cov: [0-9]+' log | tail -1), $(sed -n 's/.*number_of_executed_units: *//p' log) inputs, no failure"
done
