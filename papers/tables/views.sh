# Tables for bench.sh; docs/classroom.md shows them.
# shellcheck shell=bash
tables+=(report_cost report_size)

native_report() { native --report report.html "$@"; }
unicorn_report() { unicorn --report report.html "$@"; }

table_report_cost() {
    heading "What --report costs" Program "Native engine s" "With / without" "Unicorn s" "With / without"
    for run in "${kernels[@]}"; do
        IFS=: read -r name native_size unicorn_size <<<"$run"
        measure "native native_report" "$programs/$name" "$native_size"
        measure "unicorn unicorn_report" "$programs/$name" "$unicorn_size"
        row "$name" "$(time_of native)" "$(ratio native_report native)" "$(time_of unicorn)" \
            "$(ratio unicorn_report unicorn)"
    done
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
