import json
import subprocess
import sys

import pytest

from katafleet.coordinator.training.checkout import Checkout

SCRIPT = "import gc, sys\nimport neighbour\nprint(__name__, sys.argv[1:], gc.isenabled())\n"
ARGUMENTS = ["-batch-size", "8", "--warm-up", "a b"]


@pytest.mark.parametrize("come_later", [False, True])
def test_a_script_runs_as_by_itself_even_if_the_warm_up_fails(tmp_path, come_later):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "neighbour.py").touch()
    (tmp_path / "torch.py").write_text("raise RuntimeError('no such device')")
    checkout, given = Checkout(tmp_path, sys.executable, True, {}), [] if come_later else ARGUMENTS
    command = checkout.launcher_command("script.py", *given, warm_up=("b6c96", 9, 8, "float16"))
    notice, said = subprocess.check_output(command, input=json.dumps(ARGUMENTS), text=True).splitlines()
    assert "could not be warmed up" in notice and "no such device" in notice
    assert said == f"__main__ {ARGUMENTS} True"


SPAWNING = """
import multiprocessing
import neighbour

def main(rank):
    print(rank, neighbour.__name__)

if __name__ == "__main__":
    child = multiprocessing.get_context("spawn").Process(target=main, args=(1,))
    child.start()
    child.join()
"""


def test_a_script_can_spawn_its_own_function_as_the_trainer_does_for_each_gpu(tmp_path):
    (tmp_path / "script.py").write_text(SPAWNING)
    (tmp_path / "neighbour.py").touch()
    command = Checkout(tmp_path, sys.executable, True, {}).launcher_command("script.py", "-multi-gpus", "0,1")
    assert subprocess.check_output(command, text=True) == "1 neighbour\n"
