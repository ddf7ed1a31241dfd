#!/usr/bin/env bash
# Set up .venv and train on this machine, on all its GPUs if it has any.
#   launch/local.sh [training options]
set -euo pipefail
source "$(dirname "$0")/environment.sh"
use_environment ""
(($#)) || set -- --model lenet-bn --data digits
# The same as `accelerate launch`, which first spends seconds importing timm for another command.
exec accelerate-launch --quiet --num_machines 1 --dynamo_backend no "$root/train.py" "$@"
