# Tables for bench.sh; docs/performance.md shows them.
# shellcheck shell=bash
tables+=(commands)

# usage_of ASCVM-ARGUMENTS...: prints the seconds and the peak MiB of the largest process.
usage_of() {
    /usr/bin/time -o usage -f '%e %M' "$ascvm" "$@" >/dev/null 2>errors </dev/null || cat errors >&2
    tail -1 usage | awk '{ print $1, int($2 / 1024) }'
}

# command_row NAME SIZE ASCVM-ARGUMENTS...: in the arguments, @ stands for the size. A file whose
# name has one serves later rows of that size.
command_row() {
    local size usage=()
    for size in $(($2 / 10)) "$2" $(($2 * 10)); do
        local arguments=("${@:3}")
        read -ra usage -d '' < <(echo "${usage[*]}" "$(usage_of "${arguments[@]//@/$size}")") || true
    done
    row "$1" "$2" "${usage[0]}" "${usage[2]}" "${usage[4]}" "${usage[3]}" "${usage[5]}"
}

table_commands() {
    local program=("$programs/orbits" @) native=(--engine native) size=500000 few=3000
    heading "Every command, on orbits" Command Size "A tenth, s" "That size, s" "Ten times, s" \
        "That size, MiB" "Ten times, MiB"
    command_row "default engine" $size "${program[@]}"
    command_row "native engine" $size "${native[@]}" "${program[@]}"
    for option in --plain --verify --summary "--simulate 64" "--report @.html" "--timeline @.json" \
        "--record @.recording" "--trace @.trace" "--cache @.cache"; do
        # shellcheck disable=SC2086
        command_row "${option% @*}" $size "${native[@]}" $option "${program[@]}"
    done
    command_row "--cache, again" $size "${native[@]}" --cache @.cache "${program[@]}"
    command_row "cache info" $size cache info @.cache
    command_row "cache clear" $size cache clear @.cache
    command_row replay $size replay @.recording
    for command in info check dump "diff @.trace" "export -o @.npz" "export -o @.csv"; do
        # shellcheck disable=SC2086
        command_row "trace $(sed -E 's/ @.trace//; s/-o @//' <<<"$command")" $size trace $command @.trace
    done
    command_row train $size train -o @.model @.trace
    command_row --model $size "${native[@]}" --model @.model "${program[@]}"
    command_row analyze $size analyze "${native[@]}" "${program[@]}"
    command_row "--relax stale-reads" $size "${native[@]}" --relax stale-reads "${program[@]}"
    command_row infer $size infer "${native[@]}" "${program[@]}"
    for level in block instruction; do
        command_row "--trace-level $level" $few --trace @.$level --trace-level $level "${program[@]}"
    done
    command_row "trace check, of instructions" $few trace check @.instruction
    rm -f ./*.{trace,npz,csv,block,instruction}
}
