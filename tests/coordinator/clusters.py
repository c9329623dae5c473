"""Real Ray clusters on loopback, each node in a process of its own, and real `katafleet` processes that use them."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil

from katafleet.common.paths import cache_dir
from katafleet.coordinator.on_ray.connection import loopback_environment, make_ray_home
from katafleet.coordinator.on_ray.head import RAY_SETTINGS
from tests.servers import free_port
from tests.support import ROOT, with_stand_in_device

MI300X = "AMD-Instinct-MI300X-OAM"
ACCELERATOR_LABEL = "ray.io/accelerator-type"
_OBJECT_STORE_BYTES = 80 * 2**20
_QUICK_RAY = RAY_SETTINGS | {
    "RAY_health_check_initial_delay_ms": "0",
    "RAY_health_check_period_ms": "1000",
    "RAY_gcs_rpc_server_reconnect_timeout_s": "10",
    "RAY_py_gcs_connect_timeout_s": "10",
}
"""Ray notices a dead node or head sooner than by default."""
_NODE = """
import json, sys
from katafleet.coordinator.on_ray.internals import start_bare_node
start_bare_node(**json.loads(sys.argv[1]))
print("ready", flush=True)
sys.stdin.read()
"""
"""As `ray start --block`, which itself refuses to join a cluster on loopback. It ends if the tests die."""


def wait_for(condition, what, timeout=300):
    """The first true value of `condition()`. The limit is only there to end a test that would hang."""
    began = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - began
        assert waited < timeout, f"gave up waiting for {what}"
        time.sleep(min(0.1 + waited / 10, 0.6))  # a look at the store costs tens of milliseconds
    return value


def descendants(pid):
    try:
        return psutil.Process(pid).children(recursive=True)
    except psutil.Error:
        return []


def is_running(process):
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def workers_under(pid):
    """The processes of our actors."""
    found = []
    for process in descendants(pid):
        with contextlib.suppress(psutil.Error):
            if "ray::WorkerActor" in "".join(process.cmdline()[:1]):
                found.append(process)
    return found


def kill_tree(process):
    """SIGKILL a process that we started, and all that it started."""
    for child in descendants(process.pid) if process.poll() is None else ():
        with contextlib.suppress(psutil.Error):
            child.kill()
    process.kill()
    process.wait()
    for pipe in filter(None, (process.stdin, process.stdout)):
        pipe.close()


class Katafleet:
    """A command that runs in the background on the stand-in device, with its messages in a file."""

    def __init__(self, folder, *arguments, python=("-m", "katafleet"), env=os.environ, **options):
        self._log = Path(folder, f"{arguments[0]}-{time.monotonic_ns()}.log")
        command = [sys.executable, *python, *map(str, arguments)]
        options["env"] = with_stand_in_device(env)
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=log, text=True, start_new_session=True, **options
            )

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        kill_tree(self.process)
        if kind:
            print(self.messages(), file=sys.stderr)

    def messages(self):
        return self._log.read_text()

    def wait_until_it_says(self, text, times=1):
        def said():
            alive = self.process.poll() is None
            found = self.messages().count(text) >= times
            assert found or alive, f"it ended without saying {text!r}"
            return found

        wait_for(said, repr(text), timeout=400)

    def end(self, number=None):
        """Its exit status and output, after a signal to its whole process group if one is given."""
        if number:
            os.killpg(self.process.pid, number)
        output, _ = self.process.communicate(timeout=400)
        return self.process.returncode, output


class RayOnLoopback:
    """A head that plays nothing, and nodes whose GPUs exist only for Ray. `environment` is for drivers too."""

    def __init__(self, extra_environment=None):
        self.environment = with_stand_in_device() | loopback_environment() | _QUICK_RAY | (extra_environment or {})
        self.nodes = []
        self.head = self.address = self.home = None

    def __enter__(self):
        self.start_head()
        return self

    def __exit__(self, *_):
        self.kill()

    def start_head(self):
        self.home = make_ray_home()
        self.address = f"127.0.0.1:{free_port()}"
        self.head = self._start_node(gcs_server_port=int(self.address.split(":")[1]), num_cpus=0, num_gpus=0)

    def add_node(self, gpus=0, cores=1, accelerator=MI300X):
        labels = {ACCELERATOR_LABEL: accelerator} if gpus else {}
        self.nodes.append(self._start_node(gcs_address=self.address, num_cpus=cores, num_gpus=gpus, labels=labels))
        return self.nodes[-1]

    def remove_node(self, node):
        kill_tree(node)
        self.nodes.remove(node)

    def drain(self, node):
        """As Kubernetes ends a pod."""
        node.send_signal(signal.SIGTERM)

    def workers(self):
        return [worker for node in [self.head, *self.nodes] for worker in workers_under(node.pid)]

    def kill(self):
        for process in [*self.nodes, self.head]:
            kill_tree(process)
        self.nodes = []
        shutil.rmtree(self.home, ignore_errors=True)

    def _spawn(self, command, extra=None, **options):
        places = {"HOME": str(self.home), "RAY_TMPDIR": str(self.home), "KATAFLEET_CACHE": str(cache_dir())}
        with (self.home / "nodes.log").open("a") as log:
            return subprocess.Popen(
                [sys.executable, *command],
                cwd=ROOT,
                env=self.environment | places | (extra or {}),
                stderr=log,
                start_new_session=True,
                **{"stdout": log} | options,
            )

    def _start_node(self, **parameters):
        node = self._spawn(["-c", _NODE, json.dumps(parameters)], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        with node.stdout:
            assert any(line == b"ready\n" for line in node.stdout), (self.home / "nodes.log").read_text()
        return node


class AutoscalingRay(RayOnLoopback):
    """Ray's own autoscaler, with the provider that starts nodes as local processes."""

    def __init__(self, extra_environment=None, *, most_nodes, gpus_per_node, head_cores=0):
        super().__init__(extra_environment)
        del self.environment["RAY_health_check_initial_delay_ms"], self.environment["RAY_health_check_period_ms"]
        self._shape = most_nodes, gpus_per_node, head_cores

    def remove_idle_nodes(self):
        """Until this is called no node is removed, so a slow machine cannot lose one before its workers start."""
        self._write_config(self._config | {"idle_timeout_minutes": 0.02})

    def _write_config(self, config):
        """The autoscaler reads the file again in each round."""
        self._config = config
        (self.home / "next.json").write_text(json.dumps(config))
        (self.home / "next.json").replace(self.home / "autoscaler.json")

    def start_head(self):
        most_nodes, gpus, head_cores = self._shape
        head_id = "f" * 51 + "00000"
        self.home = make_ray_home()
        port = free_port()
        self.address = f"127.0.0.1:{port}"
        flags = ("launch_multiple", "use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check")
        commands = ("initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray")
        config = {
            "cluster_name": "test",
            "max_workers": most_nodes,
            "idle_timeout_minutes": 60,
            "upscaling_speed": 1.0,
            "cluster_synced_files": [],
            "head_node_type": "ray.head.default",
            "provider": {
                "type": "external",
                "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
                "gcs_address": self.address,
                "head_node_id": head_id,
                **dict.fromkeys(flags, True),
            },
            "available_node_types": {
                "ray.head.default": {"resources": {"CPU": head_cores}, "node_config": {}, "max_workers": 0},
                "gpu": {
                    "resources": {"CPU": gpus, "GPU": gpus, "object_store_memory": _OBJECT_STORE_BYTES},
                    "labels": {ACCELERATOR_LABEL: MI300X},
                    "node_config": {},
                    "min_workers": 0,
                    "max_workers": most_nodes,
                },
            },
            **{key: {} for key in ("auth", "docker", "file_mounts")},
            **{f"{name}_commands": [] for name in commands},
        }
        self._write_config(config)
        command = f"-m ray.scripts.scripts start --head --block --port={port} --num-gpus=0".split()
        command += [f"--num-cpus={head_cores}"]
        command += ["--include-dashboard=false", f"--object-store-memory={_OBJECT_STORE_BYTES}"]
        fake = {"RAY_FAKE_CLUSTER": "1", "RAY_enable_autoscaler_v2": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1"}
        fake |= {"RAY_CLOUD_INSTANCE_ID": head_id, "RAY_OVERRIDE_NODE_ID_FOR_TESTING": head_id, "PYTHONUNBUFFERED": "1"}
        self.head = self._spawn([*command, f"--autoscaling-config={self.home / 'autoscaler.json'}"], fake)

        def started():
            log = (self.home / "nodes.log").read_text()
            assert self.head.poll() is None, log
            return "Ray runtime started" in log

        wait_for(started, "the head")

    def node_count(self):
        """Not counting the head."""
        raylets = 0
        for process in descendants(self.head.pid):
            with contextlib.suppress(psutil.Error):
                raylets += process.name() == "raylet" and is_running(process)
        return raylets - 1
