"""The first check's own script and variables, on the CPU, against a MinIO whose certificate is from a private CA."""

import os
import re
import subprocess
import sys
from pathlib import Path

import boto3
import pytest

from katafleet.nn.machine.devices import find_gpus
from katafleet.storage.backends import s3
from tests.coordinator.fleet import settings
from tests.k8s.manifests import containers, launch, mounted, pod_templates
from tests.servers import MINIO, Minio
from tests.support import DATA, in_process, need

pytestmark = pytest.mark.slow

NET = DATA / "nets" / "tiny-v11-res-mish.bin.gz"


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """The variables that name the server's store, a net by a signed URL, and its CA. They are set meanwhile."""
    need(MINIO.exists(), f"MinIO is not installed in {MINIO.parent}")
    folder = tmp_path_factory.mktemp("minio")
    (certificates := folder / ".minio/certs").mkdir(parents=True)
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1 "
    for rest in (
        "-subj /CN=ca -keyout ca.key -out ca.crt -addext keyUsage=keyCertSign",
        "-subj /CN=s3 -keyout private.key -out public.crt -CA ca.crt -CAkey ca.key -addext subjectAltName=IP:127.0.0.1",
    ):
        subprocess.run((request + rest).split(), cwd=certificates, check=True, capture_output=True)
    minio = Minio(folder)
    minio.endpoint = minio.endpoint.replace("http:", "https:")
    variables = minio.environment() | dict.fromkeys(("AWS_CA_BUNDLE", "SSL_CERT_FILE"), str(certificates / "ca.crt"))
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        with minio:
            store = minio.new_bucket()
            client, net = boto3.session.Session().client("s3"), {"Bucket": store.split("/")[2], "Key": NET.name}
            client.put_object(**net, Body=NET.read_bytes())
            yield variables | {"STORE": store, "MODEL": client.generate_presigned_url("get_object", net)}


@pytest.fixture
def check(with_components, service, tmp_path):
    """Runs the container's command, and returns its status and log."""
    objects = with_components["mi300x"]
    template = pod_templates(objects)["first-check"]
    container = containers(template)["check"]
    (shell, script, *arguments), environment = launch(objects, container)
    (tmp_path / "script").write_text(mounted(objects, template, container, script))
    (tmp_path / "small.cfg").write_text("\n".join(settings()))
    here = {
        "CONFIG": str(tmp_path / "small.cfg"),
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    }

    def run(*, need_gpu=True, **changes):
        command = [shell, tmp_path / "script", *(arguments if need_gpu else ())]
        variables = os.environ | environment | service | here | changes
        ended = subprocess.run(command, env=variables, cwd=tmp_path, capture_output=True, text=True, check=False)
        log = ended.stdout + ended.stderr
        assert "Signature" not in log and "Traceback" not in log
        return ended.returncode, log

    return run


def test_a_pass_leaves_no_games_in_the_store_and_gives_a_bounded_job_to_submit(check, service, tmp_path):
    status, log = check(need_gpu=False)
    assert status == 0, log
    assert re.findall(r"^== (.*)", log, re.MULTILINE) == ["doctor", "a short job", "the short job's data"]
    assert in_process("job", "list", "--store", service["STORE"], "--json").stdout.strip() == "[]"

    (submit,) = re.findall(r"'(katafleet job submit .* --games \d+ --gpus 1)'", log.partition("PASSED")[2])
    variables = os.environ | service | {"CONFIG": "quick", "PATH": str(Path(sys.executable).parent)}
    subprocess.run(["/bin/sh", "-c", submit], env=variables, check=True)
    assert in_process("sync", service["STORE"], tmp_path / "mirror").returncode == 0


@pytest.mark.skipif(bool(find_gpus()), reason="this machine has a GPU")
def test_a_pod_without_a_gpu_fails_before_it_plays_and_is_told_what_to_do(check):
    status, log = check()
    assert (status, "== a short job" in log) == (1, False)
    for advice in ("device plugin", "FAILED: doctor", "kubectl -n katafleet delete job first-check"):
        assert advice in log


def test_a_step_that_takes_too_long_is_ended(check):
    status, log = check(STEP_SECONDS="0.01")
    assert (status, "did not end within 0.01 s" in log) == (1, True)


def test_an_unknown_ca_is_named(service, monkeypatch):
    monkeypatch.delenv("AWS_CA_BUNDLE")
    monkeypatch.setattr(s3, "RETRY_SECONDS", 0)
    assert "set AWS_CA_BUNDLE" in in_process("job", "list", "--store", service["STORE"]).stderr
