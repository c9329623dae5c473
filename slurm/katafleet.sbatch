#!/usr/bin/env bash
# Plays one job on all the nodes of a Slurm allocation. Its arguments are those of `katafleet run`; see docs/slurm.md.
#SBATCH --job-name=katafleet
#SBATCH --exclusive
#SBATCH --ntasks-per-node=1
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120
set -euo pipefail

# KATAFLEET_EXEC goes before every command of ours and Ray's, as in "apptainer exec --rocm katafleet.sif".
read -ra in_image <<<"${KATAFLEET_EXEC:-}"

head_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
head_ip=$(getent ahostsv4 "$(sinfo --noheader --Node --nodes "$head_node" --format %o | sed -n 1p)" | sed -n '1s/ .*//p')
port=$((20000 + SLURM_JOB_ID % 10000))
RAY_TMPDIR=$(mktemp -d /tmp/kf-XXXXXX) # short, since Ray puts sockets deep inside it
RAY_AUTH_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
export RAY_TMPDIR RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=off
export RAY_enable_worker_prestart=0 RAY_memory_monitor_refresh_ms=0 RAY_worker_niceness=0

# scancel sends SIGTERM to every process, and Ray must outlast the workers that are saving their games.
deaf='import os, signal, sys; signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM]); os.execvp("ray", sys.argv[1:])'
ray_start=(python3 -c "$deaf" ray start --block --object-store-memory 100000000)
ray_start+=(--min-worker-port 0 --max-worker-port 0 --dashboard-agent-listen-port 0)

# Runs on each node. Ray finds AMD GPUs only through amdsmi, and refuses the variable that Slurm names them in.
start_node() {
    local gpus=${SLURM_GPUS_ON_NODE:-0}
    trap : TERM
    trap 'exit 0' USR2
    if [[ -e /dev/kfd && -n ${ROCR_VISIBLE_DEVICES:-} ]]; then
        HIP_VISIBLE_DEVICES=$(seq -s , 0 $((gpus - 1)))
        export HIP_VISIBLE_DEVICES
        unset CUDA_VISIBLE_DEVICES GPU_DEVICE_ORDINAL
    fi
    for _ in 1 2 3; do # a node whose Ray has died would stand idle until the time limit
        "$@" --node-name "$SLURMD_NODENAME" --temp-dir "$RAY_TMPDIR/$SLURM_NODEID" \
            --num-cpus "$SLURM_CPUS_ON_NODE" --num-gpus "$gpus" >/dev/null
        echo "warning: Ray has ended on $SLURMD_NODENAME" >&2
    done
    return 1
}
export -f start_node

head='' nodes='' run='' out_of_time=''
stop_run() { [[ -z $run ]] || kill "$run" 2>/dev/null || true; }
is_running() { kill -0 "$1" 2>/dev/null; }
trap 'out_of_time=1; stop_run' USR1
trap '[[ -n $run ]] || exit 143; stop_run' TERM
trap 'kill -KILL $head 2>/dev/null || true; rm -rf "$RAY_TMPDIR"' EXIT

# The head plays nothing. Without this file in its home, it would ask three clouds' metadata addresses where it runs.
echo '{}' >"$RAY_TMPDIR/ray_bootstrap_config.yaml"
"${in_image[@]}" env -u ROCR_VISIBLE_DEVICES HOME="$RAY_TMPDIR" PYTHONUSERBASE="${PYTHONUSERBASE:-$HOME/.local}" \
    "${ray_start[@]}" --head --node-ip-address "$head_ip" --port "$port" --node-name "$head_node-head" \
    --num-cpus 0 --num-gpus 0 --include-dashboard false >/dev/null &
head=$!
disown
until (: <"/dev/tcp/$head_ip/$port") 2>/dev/null; do
    is_running "$head" || { echo "error: Ray's head did not start on $head_node" >&2; exit 1; }
    sleep 0.5
done

srun --quiet --ntasks "$SLURM_JOB_NUM_NODES" --ntasks-per-node 1 --cpu-bind none --kill-on-bad-exit=0 --wait 0 \
    bash -c 'start_node "$@"' - "${in_image[@]}" "${ray_start[@]}" --address "$head_ip:$port" &
nodes=$!

"${in_image[@]}" katafleet run --name "$SLURM_JOB_NAME" --address "$head_ip:$port" "$@" &
run=$!
[[ -z $out_of_time ]] || stop_run
lost=''
while is_running "$run"; do
    if [[ -z $lost ]] && ! is_running "$nodes"; then
        lost=1
        echo "error: Ray has ended on every node" >&2
        stop_run
    fi
    sleep 1 || true
done
status=0
wait "$run" || status=$?

kill -USR2 "$nodes" 2>/dev/null || true
wait "$nodes" || true
srun --overlap --quiet --ntasks "$SLURM_JOB_NUM_NODES" --ntasks-per-node 1 rm -rf "$RAY_TMPDIR" 2>/dev/null || true
if [[ -n $out_of_time ]]; then
    echo "the time limit is near: asking Slurm to requeue the job" >&2
    scontrol requeue "$SLURM_JOB_ID" || true
fi
[[ -z $lost ]] || exit 1
exit "$status"
