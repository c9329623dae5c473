"""Starts a private Ray or joins one, and connects this process to it."""

import contextlib
import logging
import os
import secrets
import shutil
import signal
import site
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit

from katafleet.common.children import IMPORT_ROOT, python_command
from katafleet.common.errors import InputError, KatafleetError
from katafleet.common.logs import StampedStderr
from katafleet.coordinator.cluster import Cluster
from katafleet.coordinator.on_ray.visibility import name_gpus_for_ray

_ALWAYS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "off",  # Ray sends a report even when usage stats are off, so give it no valid URL
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would upload the current folder, data and all
}
_JOINING = {"RAY_NUM_REDIS_GET_RETRIES": "2", "RAY_py_gcs_connect_timeout_s": "10"}
"""Shorter timeouts. By default Ray tries for over ten minutes to reach a dead head, or a port that is not a head's."""
_TOKEN = secrets.token_hex(32)
"""The token of every private Ray that this process starts. Ray keeps the first one that it has read."""
_MAX_TEMPORARY_PATH = 20
"""The longest usable temporary folder: Ray puts sockets deep inside it, and a socket's path must fit in 107 bytes."""


class NoHead(KatafleetError):
    """Ray's head cannot be reached. It may not have started yet."""


def loopback_environment() -> dict[str, str]:
    """Return the environment variables for every process of a loopback-only Ray, including its drivers."""
    return _ALWAYS | {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this makes 127.0.0.1 the node's address
        "RAY_AUTH_MODE": "token",  # other users of this machine can reach loopback
        "RAY_AUTH_TOKEN": _TOKEN,
    }


def make_ray_home() -> Path:
    """Create a temporary folder to serve as `HOME` and `RAY_TMPDIR` for Ray's own processes."""
    short_enough = len(os.fsencode(tempfile.gettempdir())) <= _MAX_TEMPORARY_PATH
    home = Path(tempfile.mkdtemp(prefix="kf-", dir=None if short_enough else "/tmp"))
    # Without this file the head probes three clouds' metadata addresses. No environment variable turns that off.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return home


def check_address(address: str | None, *, must_answer: bool = True) -> None:
    """Check that Ray is installed and that `address` is valid and, with `must_answer`, accepts connections.

    This fails at once where Ray would retry for minutes.
    """
    if find_spec("ray") is None:
        raise InputError("Ray is not installed: run `pip install 'ray==2.61.*'`, or play without it: run --no-ray")
    if address is None or address == "auto":
        return
    try:
        parts = urlsplit(f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if "://" in address or not host or not port:
        raise InputError(f"--address {address}: give the head's HOST:PORT (usually port 6379), or auto")
    try:
        if must_answer:
            socket.create_connection((host, port), timeout=10).close()
    except OSError as error:
        raise NoHead(f"no Ray head answers at {address} ({error}): check the address, or start one") from None


@contextlib.contextmanager
def connect(address: str | None, *, namespace: str | None, outlive: bool, cores: int, gpus: int) -> Iterator[Cluster]:
    """Join the cluster at `address` or, if that is None, start a private Ray with `cores` and `gpus`.

    A later coordinator finds the workers under `namespace`. With `outlive`, they keep playing after this process exits.
    """
    with contextlib.ExitStack() as stack:
        os.environ.update(_ALWAYS if address else loopback_environment())
        name_gpus_for_ray(os.environ)  # a private head and its workers inherit this
        if address:
            os.environ.update(_JOINING | os.environ)
        head = None if address else stack.enter_context(_private_head(cores, gpus))
        stack.enter_context(contextlib.redirect_stdout(StampedStderr()))  # Ray prints its warnings
        import ray  # this slow import overlaps with the head's start

        from katafleet.coordinator.on_ray.cluster import RayCluster

        where = _read_address(head) if head else str(address)
        handler = signal.getsignal(signal.SIGTERM)
        try:
            # Ray puts the current folder first on every worker's import path, where a user's file could hide a library.
            with contextlib.chdir(IMPORT_ROOT):
                ray.init(where, namespace=namespace, log_to_driver=False, logging_level=logging.ERROR)
        except ray.exceptions.AuthenticationError:
            raise InputError(f"the Ray cluster at {where} wants its token: set RAY_AUTH_TOKEN to it") from None
        except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
            ray.shutdown()  # so that another attempt starts afresh
            raise NoHead(f"cannot join Ray at {where}, which must be the head's main port: {error}") from None
        finally:
            signal.signal(signal.SIGTERM, handler)  # Ray's handler would exit before the games are saved
        stack.callback(ray.shutdown)
        try:
            yield RayCluster(outlive=outlive, home=None if address else str(Path.home()))
        except ray.exceptions.RayError as error:
            raise KatafleetError(f"the Ray head at {where} is lost ({error}). All that was committed is safe") from None


@contextlib.contextmanager
def _private_head(cores: int, gpus: int) -> Iterator["subprocess.Popen[str]"]:
    home = make_ray_home()
    environment = os.environ | {"HOME": str(home), "RAY_TMPDIR": str(home), "PYTHONUSERBASE": site.getuserbase()}
    # A separate session keeps Ctrl-C, or a signal to our process group, from killing Ray while workers are saving.
    # Slurm and systemd signal each process, so Ray's processes also start with those signals blocked.
    with (home / "head.log").open("w") as errors, _signals_blocked(signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        head = subprocess.Popen(
            python_command("katafleet.coordinator.on_ray.head", "main", str(cores), str(gpus)),
            cwd=IMPORT_ROOT,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
            start_new_session=True,
        )
    try:
        with head:  # on exit, this closes the head's stdin, which ends it, and waits
            yield head
    finally:
        shutil.rmtree(home, ignore_errors=True)


@contextlib.contextmanager
def _signals_blocked(*numbers: int) -> Iterator[None]:
    before = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _read_address(head: "subprocess.Popen[str]") -> str:
    assert head.stdout is not None
    word, _, rest = head.stdout.readline().strip().partition(" ")
    if word != "ready":
        raise KatafleetError(f"Ray did not start ({rest or 'its process died'}): `run --no-ray` plays without it")
    return rest
