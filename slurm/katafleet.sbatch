#!/usr/bin/env bash
# Plays one job on all the nodes of a Slurm allocation. Its arguments are those of `katafleet run`; see docs/slurm.md.
#SBATCH --job-name=katafleet
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --ntasks-per-node=1
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120
set -euo pipefail

# KATAFLEET_EXEC goes before every command of ours and Ray's, as in "apptainer exec katafleet.sif".
read -ra in_image <<<"${KATAFLEET_EXEC:-}"

head_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
head_ip=$(getent ahostsv4 "$(sinfo --noheader --Node --nodes "$head_node" --format %o | sed -n 1p)" | sed -n '1s/ .*//p')

# Sets `ports` to the options that keep one Ray process's services and workers within the ports $1 to $2.
ports_within() {
    local next=$1 service
    ports=()
    for service in node-manager object-manager runtime-env-agent dashboard-agent-grpc dashboard-agent-listen metrics-export; do
        ports+=("--$service-port" $((next++)))
    done
    ports+=(--min-worker-port "$next" --max-worker-port "$2")
}
if [[ -z ${KATAFLEET_PORTS:-} ]]; then
    port=$((20000 + SLURM_JOB_ID % 10000))
    node_ports=(--min-worker-port 0 --max-worker-port 0 --dashboard-agent-listen-port 0)
    head_ports=("${node_ports[@]}")
elif [[ $KATAFLEET_PORTS =~ ^([1-9][0-9]{3,4})-([1-9][0-9]{3,4})$ ]] &&
    port=${BASH_REMATCH[1]} last=${BASH_REMATCH[2]} && ((port >= 1024 && last >= port + 99 && last <= 65535)); then
    ports_within $((port + 1)) $((port + 19)) # the head shares its machine with a node
    head_ports=("${ports[@]}")
    ports_within $((port + 20)) "$last"
    node_ports=("${ports[@]}")
else
    echo "error: KATAFLEET_PORTS is '$KATAFLEET_PORTS': give 100 or more ports from 1024 to 65535, as in 20000-20199" >&2
    exit 2
fi

RAY_TMPDIR=$(mktemp -d /tmp/kf-XXXXXX) # short, since Ray puts sockets deep inside it
RAY_AUTH_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
export RAY_TMPDIR RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=off
export RAY_enable_worker_prestart=0 RAY_memory_monitor_refresh_ms=0 RAY_worker_niceness=0

# scancel sends SIGTERM to every process, and Ray must outlast the workers that are saving their games.
deaf='import os, signal, sys; signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM]); os.execvp("ray", sys.argv[1:])'
ray_start=(python3 -c "$deaf" ray start --block --object-store-memory 100000000)

# Runs on each node. Ray finds AMD GPUs only through amdsmi, and refuses the variable that Slurm names them in.
start_node() {
    local gpus=${SLURM_GPUS_ON_NODE:-0} ray
    trap : TERM
    trap 'exit 0' USR2 # Slurm then kills what the task leaves behind
    if [[ -v ROCR_VISIBLE_DEVICES && (-e /dev/kfd || ! -e /dev/nvidiactl) ]]; then
        HIP_VISIBLE_DEVICES=$(seq -s , 0 $((gpus - 1)))
        export HIP_VISIBLE_DEVICES
        unset CUDA_VISIBLE_DEVICES GPU_DEVICE_ORDINAL
    fi
    for _ in 1 2 3; do # a node whose Ray has died would stand idle until the time limit
        "$@" --node-name "$SLURMD_NODENAME" --temp-dir "$RAY_TMPDIR/$SLURM_NODEID" \
            --num-cpus "$SLURM_CPUS_ON_NODE" --num-gpus "$gpus" >/dev/null &
        ray=$!
        # By default Slurm signals only this shell, which would put off its traps while Ray ran in the foreground.
        while kill -0 "$ray" 2>/dev/null; do wait "$ray"; done
        echo "warning: Ray has ended on $SLURMD_NODENAME" >&2
    done
    return 1
}
export -f start_node

head='' nodes='' run='' stopped_by=''
is_running() { kill -0 "$1" 2>/dev/null; }
# Asks `run` to save and exit. Only the first reason counts, and none once `run` has ended by itself.
stop_run() {
    if [[ -z $run ]] || kill "$run" 2>/dev/null; then stopped_by=${stopped_by:-$1}; fi
}
trap 'stop_run time-limit' USR1
trap '[[ -n $run ]] || exit 143; stop_run signal' TERM
trap 'kill -KILL $head 2>/dev/null || true; rm -rf "$RAY_TMPDIR"' EXIT

# The head plays nothing. Without this file in its home, it would ask three clouds' metadata addresses where it runs.
echo '{}' >"$RAY_TMPDIR/ray_bootstrap_config.yaml"
"${in_image[@]}" env -u ROCR_VISIBLE_DEVICES HOME="$RAY_TMPDIR" PYTHONUSERBASE="${PYTHONUSERBASE:-$HOME/.local}" \
    "${ray_start[@]}" "${head_ports[@]}" --head --node-ip-address "$head_ip" --port "$port" --node-name "$head_node-head" \
    --num-cpus 0 --num-gpus 0 --include-dashboard false --no-monitor >/dev/null &
head=$!
disown
until (: <"/dev/tcp/$head_ip/$port") 2>/dev/null; do
    is_running "$head" || { echo "error: Ray's head did not start on $head_node" >&2; exit 1; }
    sleep 0.5
done

# srun would inherit an `sbatch --export=NONE`, and lose start_node and the token.
on_each_node=(srun --export=ALL --quiet --ntasks "$SLURM_JOB_NUM_NODES" --ntasks-per-node 1)
"${on_each_node[@]}" --cpu-bind none --kill-on-bad-exit=0 --wait 0 \
    bash -c 'start_node "$@"' - "${in_image[@]}" "${ray_start[@]}" "${node_ports[@]}" --address "$head_ip:$port" &
nodes=$!

"${in_image[@]}" katafleet run --name "$SLURM_JOB_NAME" --address "$head_ip:$port" "$@" &
run=$!
[[ -z $stopped_by ]] || stop_run "$stopped_by"
while is_running "$run"; do
    if [[ -z $stopped_by ]] && ! is_running "$nodes"; then
        echo "error: Ray has ended on every node" >&2
        stop_run lost-nodes
    fi
    sleep 1 || true
done
status=0
wait "$run" || status=$?

# A task that is still starting misses a signal, and a node that hangs must not keep the others allocated.
for _ in {1..20}; do
    kill -USR2 "$nodes" 2>/dev/null || break
    sleep 0.5 || true
done
timeout 20 "${on_each_node[@]}" --overlap rm -rf "$RAY_TMPDIR" 2>/dev/null || true
if [[ $stopped_by == time-limit && $status != 2 ]]; then # bad input would only fail again
    echo "the time limit is near: asking Slurm to requeue the job" >&2
    scontrol requeue "$SLURM_JOB_ID" || true
fi
[[ $stopped_by != lost-nodes ]] || exit 1
exit "$status"
