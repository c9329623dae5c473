"""Caches compiled programs on this node's disk and, if there is one, in the fleet's store.

MIGraphX would load a program from another build or GPU without complaint, so the key covers all that affects one.
"""

import fcntl
import hashlib
import json
import logging
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from katafleet.common.paths import cache_dir
from katafleet.nn.backend import BackendSpec
from katafleet.nn.files import write_atomically
from katafleet.nn.machine.host import available_cores
from katafleet.nn.migraphx_backend import compiler
from katafleet.nn.migraphx_backend.problems import NO_PROBLEMS, merged_problems
from katafleet.nn.migraphx_backend.variables import compile_variables, with_tuning_file

log = logging.getLogger(__name__)

MAX_CACHE_BYTES = 16 << 30
"""The size above which the least recently used programs are deleted.

If weights are compiled in, every new net adds a copy of them for each bucket.
"""
_SHARED_HEADER = b"katafleet-mxr 1\n"


def _key(*facts: object) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()


def _contents(path: Path) -> bytes | None:
    with suppress(OSError):
        return path.read_bytes()
    return None


class Programs:
    """One net's compiled programs. A file's name includes its hash, so corruption is detected before it is loaded."""

    def __init__(self, spec: BackendSpec, graph: bytes, platform: Mapping[str, str], *, device_busy: bool) -> None:
        """`platform` identifies the libraries and the device.

        The compiler picks kernels by timing them, which is unreliable on a busy device. So programs compiled there get
        separate keys, and the next worker that starts on an idle device compiles them again.
        """
        self._spec, self._graph, self._device_busy = spec, graph, device_busy
        self._folder = cache_dir("migraphx")
        self._variables = compile_variables(spec.config, os.environ, platform.get("device", ""))
        self._target, self._exhaustive = spec.config.migraphx_target, bool(spec.config.migraphx_exhaustive_tune)
        self._setting = _key(_SHARED_HEADER.decode(), platform, self._target, self._exhaustive, self._variables)
        self.key = _key(self._setting, hashlib.sha256(graph).hexdigest())
        """A key that is equal for nets that can share programs."""
        # By bucket, the keys to look under. The last is the one to compile under.
        self._keys = {
            bucket: [_key(self.key, bucket, busy) for busy in ((False, True) if device_busy else (False,))]
            for bucket in spec.buckets
        }

    def files(self) -> dict[int, Path]:
        """Return each bucket's program file, compiling those that neither cache has.

        One worker on a node compiles while the others wait.
        """
        found = self._find(self._keys, self._local)
        if len(found) < len(self._keys):
            with self._compile_lock():
                found |= self._find(self._keys.keys() - found.keys(), lambda key: self._local(key) or self._fetch(key))
                if missing := [bucket for bucket in self._keys if bucket not in found]:
                    found |= self._compile(missing)
                self._trim(keep=set(found.values()))
        return found

    def _find(self, buckets: Iterable[int], look: Callable[[str], Path | None]) -> dict[int, Path]:
        return {bucket: path for bucket in buckets if (path := next(filter(None, map(look, self._keys[bucket])), None))}

    def _local(self, key: str) -> Path | None:
        for path in self._folder.glob(f"{key}.*.mxr"):
            with suppress(FileNotFoundError), path.open("rb") as file:
                if path == self._path(key, hashlib.file_digest(file, "sha256").digest()):
                    os.utime(path)
                    return path
                log.warning("the compiled program %s is damaged, and will be replaced", path)
                path.unlink()
        return None

    def _fetch(self, key: str) -> Path | None:
        shared = self._from_store(key)
        if shared is None:
            return None
        program = shared[len(_SHARED_HEADER) + hashlib.sha256().digest_size :]
        if not shared.startswith(_SHARED_HEADER + hashlib.sha256(program).digest()):
            log.warning("the store's compiled program %s is damaged, so it is compiled here", key)
            return None
        return self._keep(key, program)

    def _compile(self, buckets: list[int]) -> dict[int, Path]:
        log.info("compiling %s with MIGraphX for batches of %s", self._spec.net.name, ", ".join(map(str, buckets)))
        with tempfile.TemporaryDirectory(dir=self._folder, prefix="compiling-") as name:
            work = Path(name)
            (work / compiler.GRAPH_FILE).write_bytes(self._graph)
            # Tuning results carry over to other shapes and nodes. MIGraphX rewrites its file, so it gets a copy.
            kept = Path(os.environ.get("MIGRAPHX_PROBLEM_CACHE") or self._folder / f"{self._setting}.problems.json")
            problems = work / "problems.json"
            problems.write_bytes(merged_problems(self._from_store(self._setting), _contents(kept)))
            threads = os.environ.get("MIGRAPHX_GPU_COMPILE_PARALLEL") or str(max(1, available_cores() // 2))
            variables = with_tuning_file(self._variables, os.environ, problems)
            variables["MIGRAPHX_GPU_COMPILE_PARALLEL"] = threads
            compiler.compile_in_child(work, buckets, self._target, self._exhaustive, variables)
            if self._target == "gpu" and merged_problems(_contents(problems)) == NO_PROBLEMS:
                log.warning("this MIGraphX saved no tuning results, so each compile will time its kernels again")
            if not self._device_busy:
                known = merged_problems(self._from_store(self._setting), _contents(problems))
                self._to_store(self._setting, known)
                with suppress(OSError):
                    write_atomically(kept, known)
            return {
                bucket: self._publish(bucket, compiler.program_file(work, bucket).read_bytes()) for bucket in buckets
            }

    def _publish(self, bucket: int, program: bytes) -> Path:
        key = self._keys[bucket][-1]
        self._to_store(key, _SHARED_HEADER + hashlib.sha256(program).digest() + program)
        return self._keep(key, program)

    def _from_store(self, key: str) -> bytes | None:
        return None if self._spec.programs is None else self._spec.programs.get(key)

    def _to_store(self, key: str, data: bytes) -> None:
        if self._spec.programs is not None:
            self._spec.programs.put(key, data)

    def _keep(self, key: str, program: bytes) -> Path:
        path = self._path(key, hashlib.sha256(program).digest())
        write_atomically(path, program)
        return path

    def _path(self, key: str, digest: bytes) -> Path:
        return self._folder / f"{key}.{digest[:8].hex()}.mxr"

    @contextmanager
    def _compile_lock(self) -> Iterator[None]:
        with (self._folder / "lock").open("a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield

    def _trim(self, keep: set[Path]) -> None:
        """Delete old programs beyond the size limit, and all work folders.

        The caller holds the compile lock, so any work folder was left by a worker that was killed.
        """
        for work in self._folder.glob("compiling-*"):
            shutil.rmtree(work, ignore_errors=True)
        total, just_now = 0, time.time() - 600  # another worker may be about to load what it has just found
        with suppress(FileNotFoundError):
            for path in sorted(self._folder.glob("*.mxr"), key=lambda path: -path.stat().st_mtime):
                total += path.stat().st_size
                if total > MAX_CACHE_BYTES and path not in keep and path.stat().st_mtime < just_now:
                    path.unlink()
