#!/usr/bin/env bash
# What `make install` leaves: the program, the manual page, and the library with its examples.
source "$(dirname "$0")/common.sh"

prefix=$scratch/prefix
export PKG_CONFIG_PATH=$prefix/lib/pkgconfig
gcc -O2 -o collatz "$root/papers/kernels/collatz.c"

in_checkout() {
    make -s -C "$root" BUILD="$build" "$@" >/dev/null
}

example() {
    # shellcheck disable=SC2046
    gcc -O2 -o "$1" "$prefix/share/doc/ascvm/docs/examples/$1.c" $(pkg-config --cflags --libs ascvm) && "./$1" "${@:2}"
}

installs() {
    in_checkout install PREFIX="$prefix"
    ascvm=$prefix/bin/ascvm run_as plain --engine native --plain ./collatz 20000
    ! nm -D --defined-only "$prefix/lib/libascvm.so" | grep -v ' ascvm_' || fail "it exports more than its interface"
}

the_manual_page_has_every_option() {
    diff <("$ascvm" --help | grep -oE '^  --[a-z-]+' | tr -d ' ') \
        <(sed 's/\\-/-/g' "$prefix/share/man/man1/ascvm.1" | grep -oP '^\\fB\K--[a-z-]+(?=\\fI)')
}

runs_a_guest() {
    example run_guest ./collatz 20000 >printed || fail "it failed"
    head -1 printed >library.out
    tail -n +2 printed >library.json
    same_run plain library
}

suits_its_host() {
    # shellcheck disable=SC2046
    gcc -o host -x c - $(pkg-config --cflags --libs ascvm) <<'SOURCE' || exit 1
#include <ascvm.h>
#include <assert.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
static bool fit(void *model, const uint64_t *values, size_t count, unsigned bits) { return false; }
static uint64_t predict(const void *model, uint64_t latest, uint64_t distance) { return 0; }
int main(void) {
    const char *line[] = {"--inherit-env", "--stats=own.json", "sh", "-c", "exit 7$ASCVM_REDIS_USER", NULL};
    char *stats;
    assert(getenv("ASCVM_REDIS_USER"));
    assert(!ascvm_add_learner(&(struct ascvm_learner){"stride", 8, 2, fit, predict}));
    assert(!ascvm_add_learner(&(struct ascvm_learner){"a,b", 8, 2, fit, predict}));
    signal(SIGCHLD, SIG_IGN);
    assert(ascvm_run(line, &stats) == 7 && strstr(stats, "state_hash"));
}
SOURCE
    ASCVM_REDIS_USER=1 TMPDIR=missing ./host && expect own '.run.exit_status == 7'
}

reads_a_trace() {
    "$ascvm" --engine native --trace collatz.trace ./collatz 20000
    example read_trace collatz.trace | grep "^$(jq .run.instructions plain.json) instructions, with 0x" &&
        ./read_trace collatz 2>&1 | grep "not an ascvm trace"
}

adds_a_learner() {
    gcc -O2 -I"$root/tests/guest" -o gray -x c - <<'SOURCE'
#include "guest.h"
int main(void) {
    uint64_t sum = 0;
    for (uint64_t code = 0; code != 1 << 13; code ^= __builtin_parityl(code) ? (code & -code) << 1 : 1)
        sum += churn(code);
    printf("%lu\n", sum);
}
SOURCE
    example add_learner --lockstep --workers 1 --learner last,gray --stats gray.json ./gray | cmp - <(./gray)
    expect gray '.speculation.loops[0] | .learners == ["gray"] and .hits > 10'
}

packages_itself() {
    in_checkout deb UNICORN_PREFIX="${UNICORN_PREFIX:-/opt/unicorn}" 2>&1 | grep -q "Debian's Unicorn" ||
        fail "it packages a build that needs another Unicorn"
    [[ -z ${UNICORN_PREFIX:-} ]] || return 0
    in_checkout deb
    dpkg-deb -f "$build"/ascvm_*.deb Depends | grep -E 'libunicorn2' | grep -q libglib &&
        dpkg-deb -x "$build"/ascvm_*.deb unpacked && unpacked/usr/bin/ascvm ./collatz 20000 | cmp - plain.out
}

uninstalls() {
    in_checkout uninstall PREFIX="$prefix"
    [[ -z $(find "$prefix" -not -type d) ]]
}

for name in installs the_manual_page_has_every_option runs_a_guest suits_its_host reads_a_trace adds_a_learner \
    packages_itself uninstalls; do
    check "${name//_/ }" $name
done
