#!/usr/bin/env bash
# Runs `katafleet train` on one node, and requeues it at the time limit. Its arguments are that command's; see docs/slurm.md.
#SBATCH --job-name=katafleet-train
#SBATCH --nodes=1
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120
set -euo pipefail

# KATAFLEET_EXEC goes before the command, as in "apptainer exec katafleet.sif".
read -ra in_image <<<"${KATAFLEET_EXEC:-}"

"${in_image[@]}" katafleet train "$@" &
train=$! is_late=''
trap 'if kill "$train" 2>/dev/null; then is_late=yes; fi' USR1
trap 'kill "$train" 2>/dev/null || true' TERM

# A signal ends `wait` early, while the command is still saving.
while kill -0 "$train" 2>/dev/null; do wait "$train" || true; done
status=0
wait "$train" || status=$?
if [[ -n $is_late && $status != 2 ]]; then # bad input would only fail again
    echo "the time limit is near: asking Slurm to requeue the job" >&2
    scontrol requeue "$SLURM_JOB_ID" || true
fi
exit "$status"
