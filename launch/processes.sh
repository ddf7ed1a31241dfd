#!/usr/bin/env bash
# Train as one job of several processes on this machine's CPU, sharing its cores among them.
#   launch/processes.sh COUNT [training options]
set -euo pipefail
if [[ ! ${1:-} =~ ^[0-9]+$ ]] || (($1 < 2)); then
    echo "usage: $0 COUNT [training options], with a COUNT of 2 or more" >&2
    exit 2
fi
source "$(dirname "$0")/environment.sh"
[[ -n ${VIRTUAL_ENV:-} ]] || use_environment ""
port=$(python -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
export ACCELERATE_USE_CPU=true
[[ ! -d /sys/class/net/lo ]] || export GLOO_SOCKET_IFNAME=${GLOO_SOCKET_IFNAME:-lo}
# --multi_gpu is what makes Accelerate start several processes, on a CPU too.
exec accelerate-launch --quiet --multi_gpu --num_processes "$1" --main_process_port "$port" \
    "$root/train.py" "${@:2}"
