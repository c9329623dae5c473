"""Its net is `$STAND_IN/net.bin` under a new name."""

import argparse
import json
from pathlib import Path

from steering import do_work, steered

parser = argparse.ArgumentParser()
for flag in ("-checkpoint", "-export-dir", "-model-name", "-filename-prefix"):
    parser.add_argument(flag, type=Path, required=True)
parser.add_argument("-use-swa", action="store_true")
flags = parser.parse_args()

state = json.loads(flags.checkpoint.read_text())
do_work("export")
flags.export_dir.mkdir()
weights = steered("net.bin").read_bytes().partition(b"\n")[2]
(flags.export_dir / f"{flags.filename_prefix}.bin").write_bytes(f"{flags.model_name}\n".encode() + weights)
sums = {"loss_sum": 30 * state["loss"], "p0loss_sum": 10 * state["loss"], "vloss_sum": 5 * state["loss"]}
metadata = {"global_step_samples": state["samples"], "extra_stats": {"sums": sums, "weights": dict.fromkeys(sums, 10)}}
(flags.export_dir / "metadata.json").write_text(json.dumps(metadata))
