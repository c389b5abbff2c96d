#!/usr/bin/env bash
# Usage: reproduce.sh FOLDER [small]
# Writes the CSV files that papers/README.md discusses. All runs use the native engine.
output=$(realpath -m "$1")
source "$(dirname "$0")/timing.sh"
mkdir -p "$output"

declare -A size=([collatz]=8000000 [ising]=100000 [3sum]=3000 [readmap]=400000 [gemm]=1800 [cov]=1500
    [2mm]=1200 [3mm]=900 [trmm]=1400 [syrk]=1400 [syr2k]=1100)
declare -A large_size=([collatz]=60000000 [ising]=200000 [ising-packed]=150000)
declare -A tiny_size=([collatz]=30000 [ising]=100 [3sum]=250 [readmap]=1000 [gemm]=150 [cov]=150)
six_kernels=(3sum readmap collatz ising gemm cov)
worker_counts=(5 10 20 30 42)
core_counts=(4 16 64 256 1024)
training_runs=(1 2 4 8 16 32)
if [[ ${2:-} == small ]]; then
    size=([collatz]=200000 [ising]=1500 [3sum]=500 [readmap]=8000 [gemm]=300 [cov]=300 [2mm]=200 [3mm]=150
        [trmm]=250 [syrk]=250 [syr2k]=200)
    large_size=([collatz]=400000 [ising]=1500 [ising-packed]=500)
    worker_counts=(5 10)
    core_counts=(4 64)
    training_runs=(1 4)
fi

# fields JQ-FILTER OPTIONS... PROGRAM SIZE: runs it, and prints those fields of the statistics.
fields() {
    local stats=stats.$BASHPID.json
    "$ascvm" --engine native --stats "$stats" "${@:2}" >/dev/null
    jq -r "[$1] | @csv" "$stats"
}

# Without tracking, every byte of memory that the loop changes would have to be predicted too.
table1() {
    echo kernel,size,bits_without_tracking,bits_with_tracking
    for name in "${six_kernels[@]}"; do
        local program=("$programs/$name" "${tiny_size[$name]}") head changed predicted bytes
        IFS=, read -r head changed predicted <<<"$(fields '.speculation.loops[0] | .address, .bits_changed,
            .bits_predicted' --simulate 2 --ablate in-place "${program[@]}" | tr -d '"')"
        rm -f loop.trace
        "$ascvm" --engine native --at "$head" --trace loop.trace "${program[@]}" >/dev/null
        bytes=$("$ascvm" trace dump loop.trace | awk '/^#/ { in_loop = $3 == "unit" }
            in_loop && /^ *\[.*\]: / && !/stack/ { size[$1] = $3 + 0 }
            END { for (place in size) sum += size[place]; print sum + 0 }')
        echo "$name,${tiny_size[$name]},$((changed + 8 * bytes)),$predicted"
    done
}

table2() {
    echo kernel,size,measured_efficiency
    for name in "${six_kernels[@]}"; do
        echo "$name,${size[$name]},$(for _ in 1 2 3; do
            fields .host.worker_efficiency --workers 1 "$programs/$name" "${size[$name]}"
        done | sort -n | sed -n 2p)"
    done
}

figure3() {
    echo kernel,size,simulated_speedup
    for name in "${six_kernels[@]}" trmm syrk syr2k 2mm 3mm; do
        echo "$name,${size[$name]},$(fields .simulation.speedup --simulate 11 "$programs/$name" "${size[$name]}")"
    done
}

# Figures 4, 7 and 8 show the same runs.
workers() {
    echo kernel,size,workers,simulated_speedup,simulated_ceiling,simulated_hit_rate
    for name in "${six_kernels[@]}"; do
        for count in "${worker_counts[@]}"; do
            echo "$name,${size[$name]},$count,$(fields ".simulation.speedup,
                1 + .simulation.worker_efficiency * $count, .speculation.instructions_skipped / .run.instructions" \
                --simulate $((count + 1)) "$programs/$name" "${size[$name]}")"
        done
    done
}

held_out_accuracy() {
    "$ascvm" train -o model.json "$@" | awk '/^whole state  / { print $3 / 100 }'
}

figure9() {
    echo function,training_runs,measured_accuracy_of_trees,measured_accuracy_of_all_learners
    for name in increment mulmod sha256; do
        local traces=()
        for count in "${training_runs[@]}"; do
            while ((${#traces[@]} < count)); do
                traces+=("$name.${#traces[@]}.trace")
                "$ascvm" --engine native --period 1 --trace "${traces[-1]}" "$programs/map-$name" 3000 \
                    ${#traces[@]} >/dev/null
            done
            echo "$name,$count,$(held_out_accuracy --learner tree "${traces[@]}"),$(held_out_accuracy "${traces[@]}")"
        done
    done
}

scaling() {
    echo kernel,size,cores,simulated_speedup,simulated_loop_speedup
    for name in collatz ising ising-packed; do
        for count in "${core_counts[@]}"; do
            echo "$name,${large_size[$name]},$count,$(fields '.simulation.speedup,
                .speculation.loops[0].simulated_speedup' --simulate "$count" "$programs/$name" "${large_size[$name]}")"
        done
    done
}

ablation() {
    echo kernel,size,cores,variant,simulated_speedup
    for name in collatz ising gemm; do
        for variant in "" --ablate={masks,stitching} \
            --learner={last,stride,float,polynomial,affine,wrapping,modular,mean,gf2,linear,tree,logistic,neural}; do
            local cores=${core_counts[-2]} small=$((size[$name] / 2))
            # shellcheck disable=SC2086
            echo "$name,$small,$cores,$(sed 's/--ablate=/no /; s/--learner=\(.*\)/\1 alone/' <<<"${variant:-everything}"),$(
                fields .simulation.speedup --simulate "$cores" $variant "$programs/$name" $small)"
        done
    done
}

write() {
    for table in "$@"; do
        "$table" >"$output/$table.csv"
        echo "wrote $output/$table.csv"
    done
}

# Only Table 2 depends on the host's load.
write table2
write table1 figure3 workers figure9 &
write scaling ablation
wait $!
/usr/bin/python3 "$root/papers/plot.py" "$output"
