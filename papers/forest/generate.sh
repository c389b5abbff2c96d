#!/usr/bin/env bash
# Usage: generate.sh SEED
# Prints a C program around one random loop nest, which goes on for longer than it is measured.
set -euo pipefail
state=$(($1 * 7919 + 1))

# pick CHOICE...: sets $picked. bash's own generator differs between its versions.
pick() {
    state=$((state * 48271 % 2147483647))
    shift $((state / 256 % $#))
    picked=$1
}

statements=(
    'x = (x ^ x >> 29) * 0x9e3779b97f4a7c15;' 'x = x * 5 + j;' 'x ^= x << 7 | j;' 'x += table[x % SIZE];'
    'x += table[(i + j) % SIZE];' 'if (x & 4) x = x / 3 + 1;' 'y = y * 0.5 + (double)(x & 255);'
    'y += input[j] * input[j + 1];' 'if (y > 100) y = sqrt(y);' 'output[(i * 64 + j) % SIZE] += y;'
)
body=
pick 1 2 3 5 8
for ((left = picked; left > 0; left--)); do
    pick "${statements[@]}"
    body+=" $picked"
done
body+=' x ^= x >> 3;'

pick 2 8 64 512 4096
inner="for (uint64_t j = 0; j < $picked * (uint64_t)argc; j++) {$body }"
pick 0 0 1
((picked == 0)) || inner="for (int k = 0; k < 8 * argc; k++) $inner"

# What one iteration takes from the one before, and what it leaves.
pick 'i|results[i % SIZE] = x + (uint64_t)y' 'i|total += x + (uint64_t)y' \
    'seed = seed * 6364136223846793005 + 1|total ^= x + (uint64_t)y' \
    'total|total = x + (uint64_t)y + i' 'results[(i + SIZE - 1) % SIZE]|results[i % SIZE] = x + (uint64_t)y' \
    'i|results[(x + (uint64_t)y) % 256]++' 'i|table[i % SIZE] = x + (uint64_t)y'

cat <<END
#include <math.h>
#include <stdint.h>
enum { SIZE = 1 << 16 };
uint64_t table[SIZE], results[SIZE];
double input[SIZE], output[SIZE];
int main(int argc, char **argv)
{
    uint64_t total = 1, seed = 1;
    for (uint64_t i = 0; i < SIZE; i++)
        input[i] = (double)(table[i] = i * i % 1009);
    for (uint64_t i = 0; i < (uint64_t)argc << 40; i++) {
        uint64_t x = (${picked%|*});
        double y = 0;
        $inner
        ${picked#*|};
    }
    return (int)total;
}
END
