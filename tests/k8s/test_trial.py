"""The CPU trial with no kubelet: its containers' own commands and variables, as processes on loopback."""

import json
import os
import signal
import socket
from contextlib import ExitStack

from coordinator.on_ray.connection import make_ray_home
from tests.coordinator.clusters import Katafleet, RayOnLoopback, wait_for
from tests.coordinator.fleet import set_flags
from tests.k8s.manifests import containers, find, launch, pod_templates
from tests.k8s.processes import answer, running
from tests.servers import MINIO, free_port
from tests.support import katafleet, need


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
    need(MINIO.exists(), f"MinIO is not installed in {MINIO.parent}")
    objects, (s3, gcs, http, raylet) = built["cpu-trial"], [free_port() for _ in range(4)]
    templates = pod_templates(objects)
    places = {
        "--address :9000": f"--address 127.0.0.1:{s3}",
        "minio:9000": f"127.0.0.1:{s3}",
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

    outside = {key: value for key, value in os.environ.items() if not key.startswith("AWS_")}
    outside |= {"AWS_EC2_METADATA_DISABLED": "true", "AWS_CONFIG_FILE": os.devnull, "no_proxy": "127.0.0.1"}
    with ExitStack() as stack:
        minio, words, environment = local("minio", "minio")
        assert f"--address 127.0.0.1:{s3}" in words[-1]
        environment["PATH"] = f"{MINIO.parent}:{os.defpath}"
        stack.enter_context(running(words, tmp_path / "minio.log", env=environment))
        for probe in ("livenessProbe", "readinessProbe"):
            wait_for(lambda probe=probe: answer(f"http://127.0.0.1:{s3}{minio[probe]['httpGet']['path']}"), "MinIO")

        _, words, client = local("first-job", "submit")
        for _ in range(2):  # as after a second `kubectl apply`
            submitted = katafleet(*words[1:], "--games=4", *set_flags(), env=outside | client)
            assert submitted.returncode == 0, submitted.stderr

        coordinator, words, environment = local("head", "coordinator")
        assert f"--dashboard=127.0.0.1:{http}" in words
        _, _, of_worker = local("workers", "ray")
        token = {"RAY_AUTH_TOKEN": environment["RAY_AUTH_TOKEN"]}
        ray = stack.enter_context(TrialRay(outside | of_worker | token, find(objects, "RayCluster")["spec"], gcs))
        serve = stack.enter_context(Katafleet(tmp_path, *words[1:], env=ray.environment | environment))
        ray.add_worker_pod(of_worker["MACHINE"], raylet)
        socket.create_connection(("127.0.0.1", raylet)).close()  # the worker's probe

        def finished():
            assert serve.process.poll() is None
            status = json.loads(answer(f"http://127.0.0.1:{http}/api/status") or '{"jobs": []}')
            return [job["state"] for job in status["jobs"]] == ["finished"] and status

        assert [node["name"] for node in wait_for(finished, "the trial's end", timeout=400)["nodes"]] == ["machine-1"]
        assert answer(f"http://127.0.0.1:{http}{coordinator['livenessProbe']['httpGet']['path']}") == b"ok\n"
        assert serve.end(signal.SIGTERM)[0] == 0
        report = json.loads(katafleet("verify", client["STORE"], "--json", env=outside | client).stdout)
        assert (report["games"], report["problems"]) == (4, [])
