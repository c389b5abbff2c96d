#!/usr/bin/env bash
# Runs the `sh` blocks of each page in order. Commands that need a keyboard, other machines or
# `make` stand in `console` blocks, and the suite of their feature runs them.
source "$(dirname "$0")/common.sh"

runs_as_written() {
    cd "$(mktemp -dp "$scratch")" || exit 1
    ln -s "$build" build
    ln -s "$root/docs" docs
    sed -n '/^```sh$/,/^```$/{/^```/!p}' "$1" >commands.sh
    PATH=$build:$PATH timeout -k 5 120 bash -ex commands.sh </dev/null >/dev/null 2>log || fail "$(tail -3 log)"
}

has_every_link() {
    grep -oP '\]\(\K[^)#:]+(?=[)#])' "$1" | while read -r target; do
        [[ -e $(dirname "$1")/$target ]] || fail "$target is missing"
    done
}

for page in "$root"/{README.md,docs/*.md,papers/README.md}; do
    ! grep -q '^```sh$' "$page" || check "the commands of ${page#"$root"/}" runs_as_written "$page"
    check "the links of ${page#"$root"/}" has_every_link "$page"
done
