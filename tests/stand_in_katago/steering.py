"""This folder stands in for KataGo's three scripts. They take its flags and write its files, and learn nothing.

Tests steer them through the folder `$STAND_IN`. A script waits while it has the file `hold-SCRIPT`, and fails while it
has `crash-SCRIPT`. The trainer's loss is NaN while it has `nan`. Each piece of work adds a line to its `journal`.
"""

import json
import os
import sys
import time
from pathlib import Path


def steered(name):
    return Path(os.environ["STAND_IN"], name)


def do_work(script, **facts):
    while steered(f"hold-{script}").exists():
        time.sleep(0.02)
    if steered(f"crash-{script}").exists():
        sys.exit(f"the stand-in's {script} is out of memory")
    with steered("journal").open("a") as journal:
        journal.write(json.dumps({"script": script, **facts}) + "\n")
