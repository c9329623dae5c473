"""Users who have packages with the names of ours. `test_install.py` has the same for installations by pip."""

import json
import os
import re
import subprocess
import sys

import pytest

from tests.product.processes import no_strays
from tests.support import ROOT, katafleet

EXAMPLES = "".join(re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/api.md").read_text()))


@pytest.fixture
def environment(tmp_path):
    """With a package, a module and a bare folder of the user's, first on `PYTHONPATH`."""
    (tmp_path / "own/storage").mkdir(parents=True)
    (tmp_path / "own/configs").mkdir()
    for name in ("configs/__init__.py", "nn.py", "worker.py", "coordinator.py"):
        (tmp_path / "own" / name).write_text("OWNER = 'user'")
    with no_strays() as marked:
        yield marked | {"PYTHONPATH": os.pathsep.join(filter(None, [str(tmp_path / "own"), marked.get("PYTHONPATH")]))}


@pytest.mark.slow
def test_the_command_and_its_ray_workers_use_ours(tmp_path, environment):
    result = katafleet(
        "run", "--games=1", "--set=bSizes=5", "--json", cwd=tmp_path, env=environment | {"PYTHONSAFEPATH": "1"}
    )
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["games"] == 1


@pytest.mark.slow
def test_the_examples_of_the_api_run_in_a_script_that_keeps_its_own(tmp_path, environment):
    check = "import nn, worker; assert configs.OWNER == nn.OWNER == worker.OWNER == 'user'"
    command = [sys.executable, "-c", f"import configs\n{EXAMPLES}{check}"]
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr) == (0, "")
    assert re.fullmatch(
        r"(finished 2 \d+\n){2}(.*\.npz \d+ \(\d+, 82\)\n)+none 0\S* \['main'\]\n0 \[\]\n", result.stdout
    )


def test_a_script_with_its_own_configs_submits_a_job_with_start_positions(tmp_path, environment):
    (tmp_path / "a.sgf").write_text("(;FF[4]GM[1]SZ[9]KM[7];B[cc];W[gg])")
    overrides = ["startPosesProb=0.5", "startPosesLoadProb=1", f"startPosesFromSgfDir={tmp_path}"]
    command = [sys.executable, "-c", f"import configs, katafleet; katafleet.submit('s', 'a', overrides={overrides})"]
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr) == (0, "")
    assert len(list(tmp_path.glob("s/_fleet/positions/*"))) == 1
