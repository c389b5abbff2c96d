#!/usr/bin/env bash
# Usage: bench.sh [TABLE...]
# Prints the tables of docs/performance.md. Run it on an otherwise idle machine.
source "$(dirname "$0")/timing.sh"

rounds=${ROUNDS:-3}
declare -A median

# These are commands to put before a program. The native run gets the C library routines that
# ascvm's processor leads to, so that its output can be compared.
hardware() { GLIBC_TUNABLES=glibc.cpu.hwcaps=-AVX,-AVX2,-FMA,-FMA4,-AVX512F "$@"; }
qemu() { qemu-x86_64 -cpu Nehalem "$@"; }
bare() { "$build/bare-unicorn" "$@"; }
unicorn_plain() { "$ascvm" --plain "$@"; }
unicorn() { "$ascvm" "$@"; }
unicorn_alone() { "$ascvm" --workers 0 "$@"; }
native_plain() { "$ascvm" --engine native --plain "$@"; }
native() { "$ascvm" --engine native "$@"; }
native_alone() { "$ascvm" --engine native --workers 0 "$@"; }
openmp() { OMP_NUM_THREADS=2 "$1.openmp" "${@:2}"; }
autopar() { "$1.autopar" "${@:2}"; }

recording() { rm -f run.recording && native --record run.recording "$@"; }
tracked() { native --tracked "$@"; }
loop_trace() { rm -f run.trace && native --trace run.trace "$@"; }
block_trace() { loop_trace --trace-level block "$@"; }
instruction_trace() { loop_trace --trace-level instruction "$@"; }
lackey() { hardware valgrind -q --tool=lackey --trace-mem=yes --log-file=/dev/null "$@"; }
thousand_cores() { native --simulate 1024 "$@"; }

# The seven kernels, with a size for the native engine and one for the default engine.
kernels=(collatz:11000000:6000000 ising:120000:35000 3sum:3500:2200 readmap:500000:450000 gemm:1600:400
    cov:1400:760 2mm:1150:380)

# measure "WAY..." PROGRAM...: sets median[WAY]. The ways take turns, and must agree on the output.
measure() {
    local ways=$1 way
    shift
    for way in $ways; do : >"$way.times"; done
    for ((round = 0; round < rounds; round++)); do
        for way in $ways; do
            echo "$(seconds "$way.out" "$way" "$@")" >>"$way.times"
            cmp "${ways%% *}.out" "$way.out" >&2
        done
    done
    for way in $ways; do
        median[$way]=$(sort -n "$way.times" | sed -n "$(((rounds + 1) / 2))p")
    done
}

time_of() { calculate "${median[$1]}"; }
ratio() { calculate "${median[$1]} / ${median[$2]}"; }

row() {
    printf '| %s ' "$@"
    echo '|'
}

heading() {
    printf '\n### %s\n\n' "$1"
    shift
    row "$@"
    row "${@/*/---}"
    : >rows
}

# A row that counts towards `means`.
counted_row() { row "$@" | tee -a rows; }

# means FIRST-COLUMN: the geometric mean of each column from that one on, without empty cells.
means() {
    awk -F'|' -v first="$1" '
        { for (i = first + 1; i < NF; i++) if ($i !~ /^ *$/) { sum[i] += log($i); count[i]++ }; columns = NF }
        END {
            printf "| geometric mean "
            for (i = 3; i < columns; i++) printf "| %s", count[i] ? sprintf("%.2f ", exp(sum[i] / count[i])) : ""
            print "|"
        }' rows
}

table_unicorn() {
    heading "Default engine" Program "Native s" "qemu-user s" "--plain s" "Speculating s" \
        "--plain / bare Unicorn" "Speedup over --plain"
    for run in "${kernels[@]/:*:/:}" "" map-increment:6000000 map-mulmod:6000000 map-sha256:800000; do
        [[ -n $run ]] || { means 6; continue; }
        measure "hardware qemu bare unicorn_plain unicorn" "$programs/${run%:*}" "${run#*:}"
        counted_row "${run/:/ }" "$(time_of hardware)" "$(time_of qemu)" "$(time_of unicorn_plain)" \
            "$(time_of unicorn)" "$(ratio unicorn_plain bare)" "$(ratio unicorn_plain unicorn)"
    done
}

table_native() {
    # In whole runs per second: the workers' efficiency times the main run's own speed.
    local tracked_speed='.host.worker_efficiency / .host.wall_seconds *
        (1 - .speculation.instructions_skipped / .run.instructions)'
    heading "Native engine" Program "Native s" "--plain / native" "Tracked speed / native" Speedup \
        "gcc auto-parallel" OpenMP
    for run in "${kernels[@]%:*}"; do
        measure "hardware native_plain native autopar openmp" "$programs/${run%:*}" "${run#*:}"
        native --stats stats.json "$programs/${run%:*}" "${run#*:}" >/dev/null
        counted_row "${run/:/ }" "$(time_of hardware)" "$(ratio native_plain hardware)" \
            "$(jq "$tracked_speed * ${median[hardware]}" stats.json | xargs printf %.2f)" \
            "$(ratio hardware native)" "$(ratio hardware autopar)" "$(ratio hardware openmp)"
    done
    means 3
}

debian_row() {
    measure "hardware qemu native_plain native" "$(command -v "$1")" "${@:2}"
    counted_row "${1##*/}" "$(time_of hardware)" "$(ratio native_plain hardware)" "$(ratio qemu native_plain)" \
        "$(ratio native native_plain)"
}

table_debian() {
    seq 1500000 | awk '{ print ($1 * 7919) % 1000003, "line", $1 }' >lines.txt
    heading "Debian's programs, native engine" Program "Native s" "--plain / native" \
        "qemu-user / --plain" "Speculating / --plain"
    debian_row gzip -nc lines.txt
    debian_row bzip2 -c lines.txt
    debian_row lua5.4 -e 'local t, x = {}, 1
        for i = 1, 700000 do x = x * 48271 % 2147483647; t[i] = tostring(x) end
        table.sort(t); print(t[1000])'
    debian_row sqlite3 :memory: 'CREATE TABLE t AS WITH RECURSIVE c(i) AS
        (SELECT 1 UNION ALL SELECT i + 1 FROM c WHERE i < 1000000) SELECT i, i * 7919 % 10007 AS k FROM c;
        CREATE INDEX by_k ON t(k); SELECT k, sum(i) FROM t GROUP BY k ORDER BY 2 LIMIT 3'
    debian_row /usr/bin/python3 -c 'counts = {}
for i in range(4000000): counts[str(i * 7919 % 10007)] = counts.get(str(i % 10007), 0) + 1
print(sum(counts.values()))'
    means 3
}

table_startup() {
    heading "Start-up" Program "qemu-user ms" "Default engine ms" "Native engine ms"
    rounds=21 measure "qemu unicorn native" /bin/true
    row /bin/true "$(calculate "1000 * ${median[qemu]}" 1)" "$(calculate "1000 * ${median[unicorn]}" 1)" \
        "$(calculate "1000 * ${median[native]}" 1)"
}

# Each cell is one run, since there are so many.
table_styles() {
    local builds=(gcc:-O0 gcc:-O2 gcc:-O3 clang:-O0 clang:-O2 clang:-O3)
    heading "Other styles of loop, stripped: speedup over --plain, default / native engine" Program \
        "${builds[@]/:/ }"
    for run in mandelbrot:220:1400 edit-distance:3000:150000 divisors:100000:600000 spectrum:4000:100000 \
        medians:5000:120000; do
        IFS=: read -r name small_size size <<<"$run"
        local cells=()
        for build_with in "${builds[@]}"; do
            "${build_with%:*}" "${build_with#*:}" -s -o loop "$root/papers/loops/$name.c" -lm
            rounds=1 measure "hardware unicorn_plain unicorn" ./loop "$small_size"
            rounds=1 measure "hardware native_plain native" ./loop "$size"
            cells+=("$(ratio unicorn_plain unicorn) / $(ratio native_plain native)")
        done
        row "$name" "${cells[@]}"
    done
}

table_carried() {
    heading "Carried values" Program "Native s" "Native engine over native" "Default engine over --plain"
    for run in primes:7000000:2500000 nth-prime:480000:180000 prime-list:7000000:2500000 \
        prime-gaps:7000000:2500000 integral:100000000:1200000 monte-carlo-lcg:6000000:60000 \
        monte-carlo-xorshift:6000000:60000 monte-carlo-mulmod:6000000:60000 monte-carlo-rand:5000000:50000 \
        histogram:10000000:1200000 shuffled-list:320000:100000 keyed-chain:160000:40000 n-body:2100:350 \
        n-queens:14:12 ray-tracer:3300:450; do
        IFS=: read -r name size small_size <<<"$run"
        measure "hardware native" "$programs/$name" "$size"
        rounds=1 measure "unicorn_plain unicorn" "$programs/$name" "$small_size"
        counted_row "$name $size" "$(time_of hardware)" "$(ratio hardware native)" "$(ratio unicorn_plain unicorn)"
    done
    means 3
    heading "Memoization, with --workers 0" Program "Native s" "Native engine over native" \
        "Default engine over native"
    measure "hardware native_alone unicorn_alone" "$programs/repeated-calls" 30000
    row "repeated-calls 30000" "$(time_of hardware)" "$(ratio hardware native_alone)" "$(ratio hardware unicorn_alone)"
}

table_numeric() {
    heading "Numerical kernels, native engine" Program "Native s" Speedup OpenMP
    for run in ${NUMERIC:-syrk:1300 syr2k:1000 trmm:1250 doitgen:230 correlation:1250 lu:1850 cholesky:2400 \
        jacobi-2d:1850 blur:1250 floyd-warshall:1300 matrix-chain:1900 power-method:2700 3mm:800 \
        k-means:80000 neighbours:15500 alignments:210 symm:1600 trisolve:1650 gram-schmidt:1400 \
        kernel-density:19000 stencil-3d:130 adi:650 conjugate-gradients:80000 multigrid:1536 fft-3d:64 \
        lattice-boltzmann:380}; do
        local by_hand=
        [[ ! -e $programs/${run%:*}.openmp ]] || by_hand=openmp
        measure "hardware native $by_hand" "$programs/${run%:*}" "${run#*:}"
        counted_row "${run/:/ }" "$(time_of hardware)" "$(ratio hardware native)" "${by_hand:+$(ratio hardware openmp)}"
    done
    means 3
}

# In KiB. It counts files in memory once each, whether or not a process has mapped all of them.
shared_memory() { awk '$1 == "Shmem:" { print $2 }' /proc/meminfo; }

# total_peak_mebibytes COMMAND...: sampled over all its processes, with their page tables.
total_peak_mebibytes() {
    local before peak=0 now process
    before=$(shared_memory)
    setsid "$@" >/dev/null &
    while kill -0 $! 2>/dev/null; do
        now=$(for process in $(pgrep -s $!); do cat "/proc/$process"/{smaps_rollup,status} 2>/dev/null || :; done |
            awk '/^(Pss_Anon|Pss_File|VmPTE):/ { sum += $2 } END { print sum + 0 }')
        now=$((now + $(shared_memory) - before))
        ((now < peak)) || peak=$now
        sleep 0.02
    done
    wait $! && echo $((peak / 1024))
}

table_in-place() {
    local sweeps=10000 size run
    heading "Short sweeps, native engine" Program "Sweep µs" Speedup OpenMP
    for size in 120 350 1000; do
        measure "hardware native openmp" "$programs/jacobi-2d" $size 1 $sweeps
        row "jacobi-2d $size" "$(calculate "1e6 * ${median[hardware]} / $sweeps" 0)" "$(ratio hardware native)" \
            "$(ratio hardware openmp)"
    done
    heading "Sweeps on simulated cores" Program Cores Speedup
    native --simulate 16 --stats stats.json "$programs/jacobi-2d" 1850 >/dev/null
    row "jacobi-2d 1850" 16 "$(calculate "$(jq .simulation.speedup stats.json)")"
    # The second size of each program has ten times the data.
    heading "Peak memory of all processes, native engine" Program "Native MiB" "ascvm MiB" "1.5 x native + 64"
    for run in jacobi-2d:{1850,5850} floyd-warshall:{1300,4110} stencil-3d:{130,280} lattice-boltzmann:{380,1200}; do
        local program=("$programs/${run%:*}" "${run#*:}") alone together
        alone=$(total_peak_mebibytes "${program[@]}")
        together=$(total_peak_mebibytes "$ascvm" --engine native "${program[@]}")
        row "${run/:/ }" "$alone" "$together" $((alone * 3 / 2 + 64))
    done
}

peak_mebibytes() {
    /usr/bin/time -f %M "$@" 2>&1 >/dev/null | awk '{ print int($1 / 1024) }'
}

table_memory() {
    heading "A large guest" "Held MiB" "Native peak MiB" "ascvm peak MiB" "Default engine over --plain" \
        "Native engine over --plain"
    for size in 16 2048; do
        local program=("$programs/sparse-touch" "$size" 1)
        rounds=1 measure "unicorn_plain unicorn" "${program[@]}" 150000
        rounds=1 measure "native_plain native" "${program[@]}" 400000
        row $size "$(peak_mebibytes "${program[@]}" 20000)" "$(peak_mebibytes "$ascvm" "${program[@]}" 20000)" \
            "$(ratio unicorn_plain unicorn)" "$(ratio native_plain native)"
    done
}

table_traces() {
    heading "Instruction traces" Program "lackey s" "Trace s" "lackey / trace" "Bytes per instruction" \
        "Bytes per block"
    for run in collatz:20000 gemm:100 ising:40; do
        measure "hardware lackey block_trace instruction_trace" "$programs/${run%:*}" "${run#*:}"
        local per_instruction
        per_instruction=$(bytes_per_record)
        block_trace "$programs/${run%:*}" "${run#*:}" >/dev/null
        row "${run/:/ }" "$(time_of lackey)" "$(time_of instruction_trace)" "$(ratio lackey instruction_trace)" \
            "$per_instruction" "$(bytes_per_record)"
    done
    heading "Loop traces and recordings" Program "--tracked s" "Trace / --tracked" "Bytes per record" \
        "Exported samples per s" "Recording / speculating" "--simulate 1024 / --tracked"
    for run in "${kernels[@]%:*}"; do
        local program=("$programs/${run%:*}" "${run#*:}") exporting
        measure "native recording tracked thousand_cores loop_trace" "${program[@]}"
        exporting=$(seconds /dev/null "$ascvm" trace export run.trace -o run.npz 2>/dev/null)
        row "${run/:/ }" "$(time_of tracked)" "$(ratio loop_trace tracked)" "$(bytes_per_record)" \
            "$(calculate "$("$ascvm" trace info --json run.trace |
                jq '.loops | max_by(.instructions).units') / $exporting" 0)" \
            "$(ratio recording native)" "$(ratio thousand_cores tracked)"
    done
}

bytes_per_record() {
    calculate "$("$ascvm" trace info --json run.trace | jq '.bytes / .records')" 1
}

table_long-trace() {
    heading "A trace of a billion instructions" Command Seconds "Peak MiB"
    local limit=(--engine native --max-instructions 1000000000)
    timed_row Writing "$ascvm" "${limit[@]}" --trace run.trace --trace-level instruction "$programs/collatz" 2000000
    timed_row "Reading it all" "$ascvm" trace check run.trace
    timed_row "Seeking to its end" "$ascvm" trace dump --from 999999990 run.trace
    rm run.trace
}

timed_row() {
    /usr/bin/time -o usage -f '%e %M' "${@:2}" >/dev/null 2>&1 || (($? == 124))
    row "$1" "$(tail -1 usage | cut -d' ' -f1)" "$(($(tail -1 usage | cut -d' ' -f2) / 1024))"
}

# size_for ENGINE NAME:SIZE:SIZE
size_for() { cut -d: -f"$([[ $1 == native ]] && echo 2 || echo 3)" <<<"$2"; }

# The defaults of vm/speculate/clock.c. Stitching takes two workers, so it gets a run of its own.
# Instructions differ much between kernels, so tracking is taken as a ratio within each.
table_costs() {
    local engine run
    heading "Costs in nanoseconds, as medians over the seven kernels" Cost "Default engine" "Native engine"
    for engine in unicorn native; do
        for run in "${kernels[@]}"; do
            local program=("$programs/${run%%:*}" "$(size_for $engine "$run")")
            $engine --stats stats.json "${program[@]}" >/dev/null
            jq .host.costs stats.json
            $engine --stats stats.json --workers 2 "${program[@]}" >/dev/null
            jq '.host.costs | {stitched_line} | map_values(select(.))' stats.json
        done | jq -s --argjson thaw "$("$build/thaw-cost")" '
            (map(select(.tracked_instruction) | .tracked_instruction / .instruction | log) | add / length | exp)
                as $slowdown
            | map(to_entries[]) | group_by(.key)
            | map({key: .[0].key, value: (map(.value) | sort | .[length / 2 | floor])}) | from_entries
            | .tracked_instruction = .instruction * $slowdown | .thaw = $thaw' >$engine.costs
    done
    jq -rs '.[1] as $native | .[0] | to_entries[] | "| \(.key) | \(.value) | \($native[.key]) |"' \
        unicorn.costs native.costs
}

table_simulation() {
    heading "Speedup over --plain: measured, and with --simulate 2" Program "Default engine" Simulated \
        "Native engine" Simulated
    for run in "${kernels[@]}"; do
        local cells=()
        for engine in unicorn native; do
            local program=("$programs/${run%%:*}" "$(size_for $engine "$run")")
            measure "${engine}_plain $engine" "${program[@]}"
            $engine --simulate 2 --stats stats.json "${program[@]}" >/dev/null
            cells+=("$(ratio ${engine}_plain $engine)" "$(calculate "$(jq .simulation.speedup stats.json)")")
        done
        row "${run%%:*}" "${cells[@]}"
    done
}

table_scale() {
    heading "Simulated speedups" Program Cores "Whole run" "Main loop" "Host s"
    for run in ising:200000:1024 ising-packed:400000:1024 collatz:300000000:4096 gemm:3500:44 cov:3000:44; do
        IFS=: read -r name size cores <<<"$run"
        native --simulate "$cores" --stats stats.json "$programs/$name" "$size" >/dev/null
        # shellcheck disable=SC2046
        row "$name $size" "$cores" $(jq '.simulation.speedup, .speculation.loops[0].simulated_speedup,
            .host.wall_seconds | . * 10 | round / 10' stats.json)
    done
}

# Each file there adds tables, and names in `tables` those that run by default.
tables=(unicorn native debian startup styles carried numeric in-place memory traces simulation)
for file in "$root"/papers/tables/*.sh; do
    [[ ! -e $file ]] || source "$file"
done
(($# == 0)) || tables=("$@")
echo "$(nproc) cores of$(grep -m1 'model name' /proc/cpuinfo | cut -d: -f2); medians of $rounds runs."
for table in "${tables[@]}"; do
    "table_$table"
done
