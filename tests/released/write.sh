#!/usr/bin/env bash
# Usage: write.sh ASCVM FOLDER
# Writes a set of stored files with that build. Each new format gets a folder, and no set is ever
# written again. The paths in them are those of an empty /tmp/sample.
set -eu
ascvm=$(realpath "$1")
mkdir "$2"
stored=$(realpath "$2")
sources=$(dirname "$(realpath "$0")")
mkdir /tmp/sample && cd /tmp/sample
trap 'rm -r /tmp/sample' EXIT

gcc -O2 -D_GNU_SOURCE -static -nostdlib -fno-stack-protector -fno-asynchronous-unwind-tables \
    -Wl,-z,noseparate-code,--build-id=none -o tour "$sources/tour.c"
"$sources/../../docs/examples/freestanding.sh" 32 image

# record NAME OPTIONS... PROGRAM...
record() {
    rm -rf work && mkdir work && seq 2000 >work/input
    (cd work && echo typed | env -i PATH=/bin "$ascvm" --record "$stored/$1.recording" --stats ../run.json "${@:2}" \
        9>../inherited >"$stored/$1.out" 2>&1) || true
    jq -c .run run.json >>"$stored/$1.out"
}

for engine in unicorn native; do
    record tour-$engine --engine $engine --plain ../tour
done
record image --plain ../image
record loop --engine native --lockstep --workers 1 --cache "$stored/loop.cache" ../tour long
for level in block instruction; do
    env -i PATH=/bin "$ascvm" --trace "$stored/$level.trace" --trace-level $level ./tour short
done
env -i PATH=/bin "$ascvm" --engine native --trace "$stored/loop.trace" ./tour long
"$ascvm" train -o "$stored/loop.model" "$stored/loop.trace"
for trace in "$stored"/*.trace; do
    "$ascvm" trace info --json "$trace" | jq -r .state_hash >"${trace%.trace}.hash"
done
"$ascvm" cache info "$stored/loop.cache" | grep -E '^(programs|entries|loops)' >"$stored/loop.info"
gzip -9n "$stored/loop.cache"
chmod 644 "$stored"/*
