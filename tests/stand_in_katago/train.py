"""Its checkpoint is its count of samples. Where KataGo's would sleep for lack of data, it fails."""

import argparse
import json
import os
from pathlib import Path

from steering import do_work, steered

parser = argparse.ArgumentParser()
for flag in ("-traindir", "-datadir", "-exportdir", "-initial-checkpoint"):
    parser.add_argument(flag, type=Path)
for flag in ("-pos-len", "-batch-size", "-samples-per-epoch", "-sleep-seconds-per-epoch"):
    parser.add_argument(flag, type=int)
for flag in (
    "-exportprefix",
    "-model-kind",
    "-swa-scale",
    "-swa-period-samples",
    "-lr-scale",
    "-lr-schedule",
    "-multi-gpus",
):
    parser.add_argument(flag)
for flag in ("-no-compile", "-use-muon", "-use-bf16", "-no-lr-warmup", "-quit-if-no-data"):
    parser.add_argument(flag, action="store_true")
flags = parser.parse_args()

checkpoint = flags.traindir / "checkpoint.ckpt"
start = checkpoint if checkpoint.exists() else flags.initial_checkpoint
state, last_folder = json.loads(start.read_text()) if start else {"samples": 0, "loss": 3.0}, None
while True:
    folder = flags.datadir.resolve()
    assert folder != last_folder
    last_folder, rows = folder, json.loads((folder / "train.json").read_text())["range"][1]
    # Like KataGo's, it chooses files by the counts beside them, and then trains on all their whole batches.
    files = list(folder.glob("train/*.npz"))
    counted = [json.loads(it.with_suffix(".json").read_text())["num_rows"] // flags.batch_size for it in files]
    assert all(counted) and sum(counted) * flags.batch_size == flags.samples_per_epoch
    contents = [json.loads(it.read_text()) for it in files]
    samples = sum(it["rows"] - it["rows"] % flags.batch_size for it in contents)
    do_work("train", samples=samples, rows=rows, sources=contents[0]["sources"], process=os.getpid())
    loss = state["loss"] * (float("nan") if steered("nan").exists() else 0.9)
    state = {"samples": state["samples"] + samples, "loss": loss}
    print(f"loss = {loss}")
    export = flags.exportdir / f"{flags.exportprefix}-s{state['samples']}-d{rows}.tmp"
    export.mkdir()
    (export / "model.ckpt").write_text(json.dumps(state))
    export.rename(export.with_suffix(""))
    do_work("save")
    checkpoint.with_suffix(".tmp").write_text(json.dumps(state))
    checkpoint.with_suffix(".tmp").replace(checkpoint)
