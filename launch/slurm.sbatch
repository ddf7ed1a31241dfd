#!/usr/bin/env bash
# One training job on one node or many, with GPUs or without. From the checkout:
#   sbatch [--nodes 2 --gpus-per-node 4 --time 4:00:00] launch/slurm.sbatch <training options>
# docs/clusters.md lists the variables that it reads.
#SBATCH --job-name=netlib
#SBATCH --ntasks-per-node=1
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

root=${NETLIB_ROOT:-$SLURM_SUBMIT_DIR}
if [[ -z ${VIRTUAL_ENV:-} && -x $root/.venv/bin/accelerate ]]; then
    export PATH="$root/.venv/bin:$PATH"
fi
if ! command -v accelerate >/dev/null; then
    echo "error: netlib is not installed. Run launch/local.sh once, or activate its environment." >&2
    exit 1
fi

head_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
NETLIB_ADDRESS=$(scontrol show node "$head_node" | sed -n 's/.*NodeAddr=\([^ ]*\).*/\1/p')
export NETLIB_ADDRESS NETLIB_PORT=${NETLIB_PORT:-$((20000 + SLURM_JOB_ID % 10000))}

# Runs once on each node, with the training options as its arguments.
on_node() {
    local gpus per_node
    gpus=$(tr , '\n' <<<"${CUDA_VISIBLE_DEVICES:-}" | grep -cE '^([0-9]|GPU-|MIG-)' || true)
    per_node=${NETLIB_PROCESSES_PER_NODE:-$((gpus ? gpus : 1))}
    ((gpus)) || export ACCELERATE_USE_CPU=true CUDA_VISIBLE_DEVICES=
    export NETLIB_CACHE_DIR=${NETLIB_CACHE_DIR:-${SLURM_TMPDIR:-${TMPDIR:-/tmp}}/netlib-$UID-$SLURMD_NODENAME}
    # Left to itself, the launcher would cut the warning period to 5 s, or 30 s for several processes.
    ((per_node * SLURM_JOB_NUM_NODES > 1)) || exec netlib-train "$@"
    export TORCH_ELASTIC_SHUTDOWN_TIMEOUT=${TORCH_ELASTIC_SHUTDOWN_TIMEOUT:-600}
    exec accelerate-launch --quiet --multi_gpu --num_machines "$SLURM_JOB_NUM_NODES" \
        --machine_rank "$SLURM_NODEID" --main_process_ip "$NETLIB_ADDRESS" \
        --main_process_port "$NETLIB_PORT" \
        --num_processes $((per_node * SLURM_JOB_NUM_NODES)) -m netlib.train "$@"
}

# SIGTERM to the step reaches the launcher and every rank; SIGUSR1 would only kill the launcher.
warned=false
trap 'warned=true; scancel --signal=TERM "$SLURM_JOB_ID"' USR1
# On scancel or preemption SLURM signals the step itself, and decides about requeueing.
trap : TERM

# An --out, or an `out:` in a config file, wins over this.
export NETLIB_OUT=${NETLIB_OUT:-runs/slurm-$SLURM_JOB_ID}
srun --ntasks-per-node=1 --ntasks="$SLURM_JOB_NUM_NODES" \
    ${SLURM_CPUS_PER_TASK:+--cpus-per-task="$SLURM_CPUS_PER_TASK"} \
    bash -c "$(declare -f on_node)"'; on_node "$@"' netlib "$@" &
step=$!
while kill -0 "$step" 2>/dev/null; do wait "$step" || true; done
status=0
wait "$step" || status=$?

if $warned && ((status != 0)); then
    echo "Requeueing job $SLURM_JOB_ID to go on from its checkpoint."
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
