"""With this folder on `PYTHONPATH`, the CPU back end behaves like a device that tests can steer.

Each batch takes a few milliseconds of sleep, as on a GPU. So a job that plays while a test waits for something else
leaves the cores to other tests. And a number, such as 1 or nan, in the file `$WRONG_DEVICES/PID` is added to the net's
values in that process from then on.
"""

import os
import sys
import threading
import time
from importlib.machinery import PathFinder
from pathlib import Path

BATCH_SECONDS = 0.008


class _PacedOnImport:
    """Importing the back end here would slow the start of every process, and most never need it."""

    def find_spec(self, name, path, target=None):
        if name != "katafleet.nn.onnxruntime_backend":
            return None
        spec = PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module

        def execute_and_pace(module):
            execute(module)
            run = module.Session.run
            module.Session.run = lambda *arguments: (time.sleep(BATCH_SECONDS), run(*arguments))[1]

        spec.loader.exec_module = execute_and_pace
        return spec


def _wait_for_file(folder):
    path = Path(folder, str(os.getpid()))
    while not (path.exists() and path.read_text()):
        time.sleep(0.2)
    from tests.bad_outputs import spoil_outputs

    error = float(path.read_text())
    spoil_outputs(setattr, lambda: error)


sys.meta_path.insert(0, _PacedOnImport())
if "WRONG_DEVICES" in os.environ:
    threading.Thread(target=_wait_for_file, args=[os.environ["WRONG_DEVICES"]], daemon=True).start()
