# Starts and stops a Redis server and workers, for caches.sh and papers/tables/cache.sh.
# shellcheck shell=bash
# shellcheck disable=SC2154
source "$(dirname "${BASH_SOURCE[0]}")/waiting.sh"
started=()

server_has_spoken() { grep -qsE 'Ready to accept|Failed listening|Could not create' server.log; }

# start_server [ADDRESS]: sets $server, $port and $url. Nothing connects until the log shows that the
# port is this server's.
start_server() {
    export ASCVM_REDIS_PASSWORD=secret-$RANDOM-$RANDOM
    for _ in {1..20}; do
        port=$((20000 + RANDOM % 10000))
        rm -f server.log
        redis-server --bind "${1:-127.0.0.1}" --port "$port" --save '' --logfile server.log \
            --requirepass "$ASCVM_REDIS_PASSWORD" >/dev/null 2>&1 &
        server=$!
        started+=("$server")
        url=redis://127.0.0.1:$port
        eventually server_has_spoken && grep -q 'Ready to accept' server.log && return
    done
    return 1
}

ask_server() { REDISCLI_AUTH=$ASCVM_REDIS_PASSWORD redis-cli -p "$port" "$@"; }

has_workers() { (($(ask_server client list | grep -c 'flags=b.*cmd=xreadgroup') >= $1)); }

# start_worker [OPTION...]: sets $worker.
start_worker() {
    "$ascvm" worker --cache "$url" "$@" >/dev/null 2>>worker.err &
    worker=$!
    started+=("$worker")
}

is_in_another_namespace() { [[ $(readlink "/proc/$1/ns/net") != "$(readlink /proc/self/ns/net)" ]]; }

# start_distant_worker NUMBER: in a network namespace of its own. The caller must be root in another.
start_distant_worker() {
    # shellcheck disable=SC2016
    unshare --net bash -c 'until ip address add "10.0.$1.2/24" dev far 2>/dev/null; do sleep 0.02; done
        ip link set far up && exec "$2" worker --cache "redis://10.0.$1.1:$3"' - "$1" "$ascvm" "$port" \
        >/dev/null 2>>worker.err &
    worker=$!
    started+=("$worker")
    eventually is_in_another_namespace "$worker" &&
        ip link add "near$1" type veth peer name far netns "$worker" &&
        ip address add "10.0.$1.1/24" dev "near$1" && ip link set "near$1" up
}

can_make_namespaces() {
    unshare --map-root-user --net ip link add near type veth peer name far 2>/dev/null
}

# A process that was waited for is no job any more, so its number is never used again here.
stop_started() {
    local process
    for process in "${started[@]}"; do
        if jobs -p | grep -qx "$process"; then
            kill -KILL "$process" || true
            wait "$process" || true
        fi
    done 2>/dev/null
    started=()
}
