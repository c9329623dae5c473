"""With this folder on `PYTHONPATH`, the file `$WRONG_DEVICES/PID` makes that process's CPU back end go wrong.

The number in the file, such as 1 or nan, is added to the net's values from then on.
"""

import os
import threading
import time
from pathlib import Path


def _wait_for_file(folder):
    path = Path(folder, str(os.getpid()))
    while not (path.exists() and path.read_text()):
        time.sleep(0.2)
    from tests.bad_outputs import spoil_answers

    error = float(path.read_text())
    spoil_answers(setattr, lambda: error)


if "WRONG_DEVICES" in os.environ:
    threading.Thread(target=_wait_for_file, args=[os.environ["WRONG_DEVICES"]], daemon=True).start()
