# Waits for a condition, because no fixed delay suits every machine.
# shellcheck shell=bash

# eventually COMMAND...: tries it for up to 60 seconds.
eventually() {
    local deadline=$((SECONDS + 60))
    until "$@"; do
        ((SECONDS < deadline)) || { echo "gave up waiting for: $*" && return 1; }
        sleep 0.02
    done
}
