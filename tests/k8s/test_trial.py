"""The CPU trial with no kubelet: its containers' own commands and variables, as processes on loopback."""

import json
import os
import signal
import socket
from contextlib import ExitStack

import pytest

from katafleet.coordinator.on_ray.connection import make_ray_home
from tests.coordinator.clusters import Katafleet, RayOnLoopback, wait_for
from tests.coordinator.fleet import set_flags
from tests.k8s.manifests import containers, find, launch, pod_templates
from tests.k8s.processes import answer
from tests.servers import free_port
from tests.support import in_process, katafleet

pytestmark = pytest.mark.slow


class TrialRay(RayOnLoopback):
    def __init__(self, environment, spec, port):
        super().__init__(environment)
        self._spec, self._port = spec, port

    def start_head(self):
        self.home, self.address = make_ray_home(), f"127.0.0.1:{self._port}"
        flags = [f"--{key}={value}" for key, value in self._spec["headGroupSpec"]["rayStartParams"].items()]
        command = f"-m ray.scripts.scripts start --head --block --no-monitor --port={self._port}".split()
        self.head = self._spawn([*command, *flags], {"PYTHONUNBUFFERED": "1"})
        wait_for(lambda: "Ray runtime started" in (self.home / "nodes.log").read_text(), "the head")

    def add_worker_pod(self, name, port):
        where = {"gcs_address": self.address, "node_name": name, "node_manager_port": port}
        self.nodes.append(self._start_node(num_cpus=1, num_gpus=0, **where))


def test_the_trial_plays_its_job(built, tmp_path):
    objects, (gcs, http, raylet) = built["cpu-trial"], [free_port() for _ in range(3)]
    templates = pod_templates(objects)
    places = {
        "127.0.0.1:6379": f"127.0.0.1:{gcs}",
        "0.0.0.0:8470": f"127.0.0.1:{http}",
        "/data": str(tmp_path),
    }

    def here(text):
        for there, local in places.items():
            text = text.replace(there, local)
        return text

    def local(pod, name):
        container = containers(templates[pod])[name]
        words, environment = launch(objects, container)
        return container, [*map(here, words)], {key: here(value) for key, value in environment.items()}

    _, words, client = local("first-job", "submit")
    for _ in range(2):  # as after a second `kubectl apply`
        submitted = katafleet(*words[1:], "--games=4", *set_flags(), env=os.environ | client)
        assert submitted.returncode == 0, submitted.stderr

    coordinator, words, environment = local("head", "coordinator")
    assert f"--dashboard=127.0.0.1:{http}" in words
    liveness = f"http://127.0.0.1:{http}{coordinator['livenessProbe']['httpGet']['path']}"
    _, _, of_worker = local("workers", "ray")
    token = {"RAY_AUTH_TOKEN": environment["RAY_AUTH_TOKEN"]}
    ray = TrialRay(of_worker | token, find(objects, "RayCluster")["spec"], gcs)
    with ExitStack() as stack:
        # The kubelet starts Ray only while the sidecar runs.
        serve = stack.enter_context(Katafleet(tmp_path, *words[1:], env=ray.environment | environment))
        serve.wait_until_it_says("waiting for Ray's head")
        assert answer(liveness) == b"ok\n"
        assert b"katafleet_coordinator_starting 1.0" in answer(f"http://127.0.0.1:{http}/metrics")
        stack.enter_context(ray)
        ray.add_worker_pod(of_worker["MACHINE"], raylet)
        socket.create_connection(("127.0.0.1", raylet)).close()  # the worker's probe

        def finished():
            assert serve.process.poll() is None
            status = json.loads(answer(f"http://127.0.0.1:{http}/api/status") or '{"jobs": []}')
            return [job["state"] for job in status["jobs"]] == ["finished"] and status

        assert [node["name"] for node in wait_for(finished, "the trial's end", timeout=400)["nodes"]] == ["machine-1"]
        assert answer(liveness) == b"ok\n"
        assert serve.end(signal.SIGTERM)[0] == 0
        report = json.loads(in_process("verify", client["STORE"], "--json").stdout)
        assert (report["games"], report["problems"]) == (4, [])


def test_serve_can_be_stopped_while_it_waits_for_the_head(tmp_path):
    address = f"127.0.0.1:{free_port()}"
    with Katafleet(tmp_path, "serve", "--store", tmp_path / "store", "--address", address) as serve:
        serve.wait_until_it_says(f"no Ray head answers at {address}")
        assert serve.end(signal.SIGTERM)[0] == 0
        assert "Traceback" not in serve.messages()
