import os
import subprocess
import sys

import pytest

PROGRAM = "from katafleet.common.starting import start_quickly; start_quickly(); import numba, torch"


@pytest.mark.parametrize("has_bytecode", [False, True])
def test_libraries_without_bytecode_get_it_in_the_cache_and_not_beside_them(tmp_path, has_bytecode):
    libraries, cache = tmp_path / "libraries", tmp_path / "cache"
    libraries.mkdir()
    for name in ("numba", "torch"):
        (libraries / f"{name}.py").write_text("")
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPYCACHEPREFIX"} | {
        "PYTHONPATH": os.pathsep.join([str(libraries), *sys.path]),
        "PYTHONDONTWRITEBYTECODE": "1",
        "KATAFLEET_CACHE": str(cache),
    }
    if has_bytecode:
        subprocess.run([sys.executable, "-m", "compileall", "-q", libraries], env=environment, check=True)
    subprocess.run([sys.executable, "-c", PROGRAM], env=environment, check=True)
    assert len(list(cache.rglob("torch*.pyc"))) == (not has_bytecode)
    assert len(list(libraries.rglob("torch*.pyc"))) == has_bytecode
