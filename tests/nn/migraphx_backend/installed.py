"""Runs Python with the MIGraphX that `.ci/run` has unpacked."""

import subprocess
import sys

from tests.support import ROOT, SERVERS, TOOLS, need

FOLDER = SERVERS / "migraphx"


def need_migraphx():
    need(any(FOLDER.glob("root/**/libmigraphx_gpu.so.*")), "run tools/migraphx-root .tools/migraphx")


def with_migraphx(*arguments, env=None):
    need_migraphx()
    command = [TOOLS / "migraphx-root", FOLDER, sys.executable, *arguments]
    return subprocess.run(command, capture_output=True, text=True, cwd=ROOT, env=env, check=False)
