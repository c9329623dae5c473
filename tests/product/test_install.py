"""A wheel and a git URL, each installed by pip in a new environment, and used from a folder full of name clashes.

The two are on different Pythons. The other Python compiles the engine anew, so they run side by side.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest

from katafleet import __version__
from katafleet.common.paths import cache_dir
from katafleet.configs import preset_names
from tests.coordinator.clusters import kill_tree
from tests.product.processes import assert_refused, no_strays
from tests.support import ROOT, SERVERS, need

pytestmark = pytest.mark.slow

OUR_NAMES = ("configs/__init__.py", "nn.py", "worker.py", "storage.py", "coordinator/__init__.py")
"""The user has these on `PYTHONPATH` too."""
CLASHES = (*OUR_NAMES, "typer.py", "ray.py")
PAGE_FILES = sorted(path.name for path in (ROOT / "coordinator/dashboard/static").iterdir() if path.suffix != ".html")
GAMES = 4


def other_python():
    version = "3.11" if sys.version_info[:2] == (3, 12) else "3.12"
    for program in (SERVERS / f"python{version}/bin/python{version}", shutil.which(f"python{version}")):
        if program and Path(program).exists():
            question = [program, "-c", "import sys; print(sys.executable)"]
            answer = subprocess.run(
                question, env=os.environ | {"PYENV_VERSION": version}, capture_output=True, text=True, check=False
            )
            if answer.returncode == 0:
                return answer.stdout.strip()
    return need(False, f"Python {version} is not installed")


def succeed(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    need("(from versions: none)" not in result.stderr, f"pip cannot reach a package index: {result.stderr}")
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def build_wheel(folder):
    """From a copy, so that the checkout gets no build folder and a stale one adds nothing."""
    for name in succeed("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0"):
        if name and (ROOT / name).exists():
            (folder / "source" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / "source" / name, follow_symlinks=False)
    succeed(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, folder / "source")
    shutil.rmtree(folder / "source")
    (wheel,) = folder.glob("katafleet-*.whl")
    return str(wheel)


def fingerprint(folder):
    return {path: (stat.st_size, stat.st_mtime_ns) for path in folder.rglob("*") if (stat := path.lstat())}


@dataclass
class Installation:
    folder: Path
    launcher: list
    files: dict
    """The environment's, as pip left them."""

    @property
    def work(self):
        return self.folder / "work"

    @property
    def environment(self):
        ours = ("PYTHON", "KATAFLEET_", "XDG_", "NUMBA_", "RAY_", "ORT_", "VIRTUAL_ENV")
        kept = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
        # Python's own bytecode would be written if it could be, and silently not if it could not.
        folders = {"HOME": "home", "PYTHONPYCACHEPREFIX": "bytecode", "PYTHONPATH": "own"}
        return kept | {variable: str(self.folder / name) for variable, name in folders.items()}

    def run(self, *arguments):
        with no_strays(self.environment) as environment:
            command = [*self.launcher, *arguments]
            return subprocess.run(command, cwd=self.work, env=environment, capture_output=True, text=True, check=False)


def install(folder, python, source, launcher):
    succeed(python, "-m", "venv", "--without-pip", folder / "venv")
    succeed(sys.executable, "-m", "pip", "--python", folder / "venv", "install", "--no-compile", source)
    succeed("chmod", "-R", "a-w", folder / "venv")
    (folder / "home").mkdir()
    for path in [*(folder / "work" / name for name in CLASHES), *(folder / "own" / name for name in OUR_NAMES)]:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("raise SystemExit('a module of the user was imported')")
    program, *flags = launcher.split()
    return Installation(folder, [folder / "venv/bin" / program, *flags], fingerprint(folder / "venv"))


def play(installation):
    """The summary of a job on a private Ray, and what its dashboard served meanwhile."""
    command = [*installation.launcher, "run", "--games", str(GAMES), "--dashboard", "127.0.0.1:0", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with no_strays(installation.environment) as environment:
        process = subprocess.Popen(command, cwd=installation.work, env=environment, **pipes)
        try:
            first = process.stderr.readline()
            url = re.search(r"http://127\.0\.0\.1:\d+", first)
            assert url, first + process.communicate()[1]
            paths = ["", "api/status", "metrics", *PAGE_FILES]
            pages = {path: direct.open(f"{url[0]}/{path}").read().decode() for path in paths}
            output, messages = process.communicate(timeout=500)
        finally:
            kill_tree(process)
    assert process.returncode == 0, messages
    assert "Traceback" not in messages
    return json.loads(output), pages


@pytest.fixture(scope="module")
def trials(tmp_path_factory):
    need((ROOT / ".git").exists(), "this is not a git checkout")
    folders = [tmp_path_factory.mktemp(name) for name in ("wheel", "git")]

    def wheel():
        installation = install(folders[0], sys.executable, build_wheel(folders[0]), "katafleet")
        shutil.copytree(cache_dir("engine"), folders[0] / "home/.cache/katafleet/engine")
        return installation, *play(installation)

    def git():
        installation = install(folders[1], other_python(), f"git+{ROOT.as_uri()}", "python -m katafleet")
        return installation, *play(installation)

    with ThreadPoolExecutor() as pool:
        return {"wheel": pool.submit(wheel), "git": pool.submit(git)}


@pytest.fixture(params=["wheel", "git"])
def trial(trials, request):
    return trials[request.param].result()


def test_it_plays_a_job_and_serves_the_dashboard(trial):
    installation, summary, pages = trial
    assert (summary["state"], summary["games"]) == ("finished", GAMES)
    verdict = json.loads(installation.run("verify", "katafleet-data", "--json").stdout)
    assert (verdict["games"], verdict["rows"], verdict["problems"]) == (GAMES, summary["rows"], [])
    assert "<title>" in pages[""]
    assert "katafleet_" in pages["metrics"]
    assert json.loads(pages["api/status"])["format"] == 1


def test_it_installs_one_top_level_package(trial):
    installation, *_ = trial
    (record,) = installation.folder.glob("venv/lib/*/site-packages/katafleet-*.dist-info/RECORD")
    tops = {line.partition("/")[0] for line in record.read_text().splitlines()}
    assert tops == {"katafleet", record.parent.name, ".."}  # the last holds the command


def test_it_has_its_version_and_every_preset(trial):
    installation, *_ = trial
    assert installation.run("--version").stdout == f"katafleet {__version__}\n"
    assert ", ".join(preset_names()) in installation.run("config", "show", "--config", "absent").stderr
    assert "maxVisits" in installation.run("config", "show", "--config", "small").stdout


def test_a_script_reads_the_rows_through_the_typed_api(trial):
    installation, summary, _ = trial
    script = "import katafleet; print(sum(map(len, katafleet.read_rows('katafleet-data'))))"
    python = installation.folder / "venv/bin/python"
    assert (
        int(succeed(python, "-P", "-c", script, cwd=installation.work, env=installation.environment)) == summary["rows"]
    )
    assert any(path.match("katafleet/py.typed") for path in installation.files)


def test_a_missing_extra_names_the_command_that_installs_it(trial):
    installation, *_ = trial
    result = installation.run("run", "--backend", "torch")
    assert_refused(result, "PyTorch is needed", status=1)
    python, *pip, requirement = shlex.split(re.search("`(.*? pip .*?)`", result.stderr)[1])
    assert (Path(python).parent, pip) == (installation.folder / "venv/bin", ["-m", "pip", "install"])
    assert requirement == ".[torch]"


def test_nothing_is_written_into_the_installation_or_beside_the_data(trial):
    """Permissions do not bind root, so the files are compared too."""
    installation, *_ = trial
    assert fingerprint(installation.folder / "venv") == installation.files
    assert {path.name for path in installation.work.iterdir()} == {"katafleet-data"} | {
        name.partition("/")[0] for name in CLASHES
    }
    home = installation.folder / "home"
    assert [*home.glob("*"), *home.glob("*/*")] == [home / ".cache", home / ".cache/katafleet"]
