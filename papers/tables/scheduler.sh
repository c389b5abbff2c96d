# Tables for bench.sh; docs/performance.md shows them.
# shellcheck shell=bash
tables+=(dispatch)

# own_nanoseconds ASCVM-ARGUMENTS...: the processor time of the main process, without its workers'.
own_nanoseconds() {
    python3 -c 'import os, subprocess, sys
run = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
os.waitid(os.P_PID, run.pid, os.WEXITED | os.WNOWAIT)
print(open(f"/proc/{run.pid}/schedstat").read().split()[0])' "$ascvm" --engine native "$@"
}

# time_per_job WORKERS PROGRAM...: all that the main run does beyond executing, start-up included.
# Lockstep gives every worker its jobs even where they outnumber the cores.
time_per_job() {
    local plain own
    plain=$(own_nanoseconds --plain "${@:2}")
    own=$(own_nanoseconds --workers "$1" --lockstep --stats stats.json "${@:2}")
    jq "($own - $plain * (1 - .speculation.instructions_skipped / .run.instructions)) /
        (.speculation | .hits + .stitched + .misses + .jobs_dropped) / 100 | round / 10" stats.json
}

table_dispatch() {
    local workers
    heading "The main run's processor time for each job, in microseconds" Program "3 workers" "7 workers" "15 workers"
    for run in collatz:3000000 ising:30000 readmap:150000; do
        local cells=()
        for workers in 3 7 15; do
            cells+=("$(for ((round = 0; round < rounds; round++)); do
                time_per_job $workers "$programs/${run%:*}" "${run#*:}"
            done | sort -n | sed -n "$(((rounds + 1) / 2))p")")
        done
        row "${run/:/ }" "${cells[@]}"
    done
}

# Simulated in the native engine, so the figures do not depend on the host.
table_cores() {
    local counts=(2 4 8 16 32 64 128 256 512 1024) cores
    heading "Simulated speedup by cores" Program "${counts[@]}" "Largest fall"
    for run in "${kernels[@]%:*}" primes:7000000 monte-carlo-lcg:6000000 mandelbrot:3500; do
        for cores in "${counts[@]}"; do
            native --simulate "$cores" --stats stats.json "$programs/${run%:*}" "${run#*:}" >/dev/null
            jq .simulation.speedup stats.json
        done | awk -v name="${run/:/ }" '
            { cells = cells sprintf(" %.1f |", $1) }
            $1 > best { best = $1 }
            1 - $1 / best > fall { fall = 1 - $1 / best }
            END { printf "| %s |%s %.1f%% |\n", name, cells, 100 * fall }'
    done
}
