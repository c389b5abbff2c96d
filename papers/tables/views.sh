# Tables for bench.sh; docs/classroom.md shows them.
# shellcheck shell=bash
tables+=(report_cost report_size)

native_report() { native --report report.html "$@"; }
unicorn_report() { unicorn --report report.html "$@"; }
thousand_cores_report() { thousand_cores --report report.html "$@"; }

# cost_row WAY NAME SIZE
cost_row() {
    measure "$1 $1_report" "$programs/$2" "$3"
    counted_row "$2 $3" "${1/_/ }" "$(time_of "$1")" "$(ratio "$1_report" "$1")"
}

table_report_cost() {
    heading "What --report costs" Program Run "Without, s" "With / without"
    for run in "${kernels[@]}"; do
        IFS=: read -r name size _ <<<"$run"
        cost_row native "$name" "$size"
    done
    cost_row unicorn collatz 1000000
    cost_row thousand_cores collatz 3000000
    means 4
}

open_in_browser() {
    HOME=$scratch chromium --headless --no-sandbox --disable-gpu --no-first-run --user-data-dir=profile \
        --disable-background-networking --disable-component-update --host-resolver-rules='MAP * ~NOTFOUND' \
        --window-size=1920,1080 --screenshot=page.png "file://$scratch/$1" 2>/dev/null
}

# report_row NAME ASCVM-ARGUMENTS...
report_row() {
    native_report "${@:2}" >/dev/null
    measure open_in_browser report.html
    row "$1" "$(grep -o '"jobs":[0-9]*' report.html | cut -d: -f2)" \
        "$(calculate "$(stat -c %s report.html) / 1e6")" "$(time_of open_in_browser)"
}

table_report_size() {
    heading "Large reports" Run Segments MB "Chromium's start to screenshot, s"
    report_row "collatz, 1,024 simulated cores" --simulate 1024 "$programs/collatz" 20000000
    report_row "collatz, segments of 4 iterations" --workers 1 --lockstep --period 1 "$programs/collatz" 9000000
}
