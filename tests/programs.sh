#!/usr/bin/env bash
# Programs that were not written for ascvm: Debian's, other ways of linking, and Csmith's.
source "$(dirname "$0")/common.sh"

seq 20000 | awk '{ print ($1 * 7919) % 10007, "line", $1 }' >lines.txt
echo 'scale = 150; 4 * a(1)' >pi.bc
cat >sieve.lua <<'LUA'
local composite, count = {}, 0
for n = 2, 30000 do
  if not composite[n] then
    count = count + 1
    for multiple = n * n, 30000, n do composite[multiple] = true end
  end
end
print(count, ("%.15g"):format(math.sin(count)))
LUA

test_program() {
    run_plain 0 "$@"
    run_speculating "" "$@"
}

with_input() {
    local input=$1
    shift
    test_program "$@"
}

test_linking() {
    "$@" -O2 -o collatz "$root/papers/kernels/collatz.c" || exit 1
    run_plain 0 ./collatz 12000
    run_speculating hits ./collatz 12000
}

# Some of Csmith's programs never end, so those that are slow natively are passed over.
test_csmith() {
    local seed=$1 compiler=$2 level=$3
    for ((; ; seed += 1000)); do
        csmith --seed $seed >random.c && $compiler -w "$level" -I/usr/include/csmith -o random random.c || exit 1
        timeout 0.1 ./random >/dev/null && break
    done
    run_plain 0 ./random
}

check "sha256sum" test_program sha256sum lines.txt
check "sort" test_program sort -n lines.txt
check "gzip" with_input lines.txt gzip -n
check "bc" with_input pi.bc bc -l
check "lua5.4" test_program lua5.4 sieve.lua
check "busybox" test_program busybox awk '{ sum += $1 } END { print sum }' lines.txt

check "static glibc" test_linking gcc -static
check "static PIE" test_linking gcc -static-pie
check "dynamic, not PIE" test_linking gcc -no-pie
check "static musl" test_linking musl-gcc -static
check "dynamic musl" test_linking musl-gcc

for seed in $(seq "${CSMITH_SEEDS:-4}"); do
    check "csmith $seed, gcc -O0" test_csmith "$seed" gcc -O0
    check "csmith $seed, clang -O3" test_csmith "$seed" clang -O3
done
