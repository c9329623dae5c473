#!/bin/sh
# Checks one GPU, the store and the net, plays a short job, and says what to do next. Arguments go to `doctor`.
set -u
: "${STORE:?}" "${CONFIG:?}" "${MODEL:?}" "${NAMESPACE:?}"
# Each step may have to compile the net, which takes minutes on a new machine.
: "${STEP_SECONDS:=1800}"

# The short job's games are cut off early, so they must never reach the training data.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# step NAME ADVICE COMMAND...
step() {
    name=$1 advice=$2
    shift 2
    echo "== $name"
    timeout --kill-after=60 "$STEP_SECONDS" "$@" 2>&1
    case $? in
    0) return ;;
    124) advice="It did not end within $STEP_SECONDS s. If the log above shows progress, raise STEP_SECONDS in
kustomization.yaml. If not, the GPU or the store hangs: try another node." ;;
    137) advice="It was killed, because it hung or ran out of memory. \`kubectl describe pod\` shows OOMKilled for the
latter: raise the memory in first-check.yaml. Otherwise try another node." ;;
    esac
    cat <<END

FAILED: $name. No job was submitted.
$advice
Next, fix that and check again, from the overlay's folder:

    kubectl -n $NAMESPACE delete job first-check && kubectl apply -k .
END
    exit 1
}

step "doctor" "Follow the remedy of the error or of each failed line above. The image, STORE, MODEL and a private CA are
set in kustomization.yaml, the store's keys in store.env, and the GPUs' nodes and groups in workers.yaml." \
    katafleet doctor --store "$STORE" --config "$CONFIG" --model "$MODEL" "$@"

step "a short job" "The node passed doctor, but could not play. The error above says why. If it is the GPU's library,
docs/amd.md and docs/nets.md list settings to try." \
    katafleet run --store "$scratch/store" --config "$CONFIG" --model "$MODEL" --set maxMovesPerGame=8 --games 8 --workers 1

step "the short job's data" "The data above is faulty, so do not play on this image. Please report this log." \
    katafleet verify "$scratch/store"

cat <<END

PASSED. No job was submitted, so the fleet holds no GPU yet.
Next, play 200 real games on one of the fleet's GPUs, and watch them at http://localhost:8470:

    head=\$(kubectl -n $NAMESPACE get pod -l ray.io/node-type=head -o name)
    kubectl -n $NAMESPACE exec \$head -c coordinator -- sh -c \\
        'katafleet job submit first --store "\$STORE" --config "\$CONFIG" --model "\$MODEL" --games 200 --gpus 1'
    kubectl -n $NAMESPACE port-forward service/dashboard 8470

Then submit the real job in the same way, under another name. Without --games it plays until it is cancelled, and
without --gpus it grows to maxReplicas in workers.yaml.
END
