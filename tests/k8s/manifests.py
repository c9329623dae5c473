"""The overlays as kustomize builds them, and a real API server on loopback to judge them."""

import copy
import gzip
import os
import re
import secrets
import shutil
import subprocess
from base64 import b64decode
from contextlib import ExitStack, contextmanager

import yaml

from tests.coordinator.clusters import wait_for
from tests.k8s.processes import running
from tests.servers import free_port
from tests.support import ROOT, SERVERS, need

K8S = ROOT / "k8s"
OVERLAYS = sorted(folder.name for folder in (K8S / "overlays").iterdir())
GPU_OVERLAYS = [overlay for overlay in OVERLAYS if overlay != "cpu-trial"]
EVERY_COMPONENT = ("kustomization.yaml", "# - ../../components/", "- ../../components/")
_BIN = SERVERS / "kubernetes" / "bin"


def _kubectl(home, *arguments, text=None):
    """It never sees the user's own clusters."""
    need((_BIN / "kubectl").exists(), f"Kubernetes is not installed in {_BIN}")
    command = [_BIN / "kubectl", f"--kubeconfig={os.devnull}", *arguments]
    return subprocess.run(command, input=text, env={"HOME": str(home)}, capture_output=True, text=True, check=False)


def build(overlay, scratch, edits=()):
    """Its objects, with secrets made as docs/kubernetes.md says. An edit is (file, old text, new text)."""
    folder = shutil.copytree(K8S, scratch / "k8s") / "overlays" / overlay
    for name, old, new in edits:
        text = (folder / name).read_text()
        assert old in text
        (folder / name).write_text(text.replace(old, new))
    (scratch / "k8s/components/pull-secret/config.json").write_text('{"auths": {"registry.example.com": {}}}')
    (scratch / "k8s/components/private-ca/ca.crt").write_text("a certificate")
    (folder / "ray.env").write_text(f"auth_token={secrets.token_hex(32)}\n")
    if overlay != "cpu-trial":
        (folder / "store.env").write_text(f"AWS_ACCESS_KEY_ID=id\nAWS_SECRET_ACCESS_KEY={secrets.token_hex(16)}\n")
    result = _kubectl(scratch, "kustomize", folder)
    assert (result.returncode, result.stderr) == (0, "")
    return list(yaml.safe_load_all(result.stdout))


def find(objects, kind, name="katafleet"):
    (found,) = (each for each in objects if (each["kind"], each["metadata"]["name"]) == (kind, name))
    return found


def pod_templates(objects):
    """By name."""
    ray = find(objects, "RayCluster")["spec"]
    templates = {group["groupName"]: group["template"] for group in ray["workerGroupSpecs"]}
    for each in (each for each in objects if each["kind"] in ("Job", "StatefulSet")):
        template = templates[each["metadata"]["name"]] = copy.deepcopy(each["spec"]["template"])
        for name in (claim["metadata"]["name"] for claim in each["spec"].get("volumeClaimTemplates", ())):
            template["spec"]["volumes"].append({"name": name, "persistentVolumeClaim": {"claimName": name}})
    return templates | {"head": ray["headGroupSpec"]["template"]}


def containers(template):
    """By name."""
    return {each["name"]: each for each in template["spec"].get("initContainers", []) + template["spec"]["containers"]}


def launch(objects, container):
    """The command and the environment that the kubelet would give a container of a pod at 127.0.0.1."""

    def data(kind, name):
        values = find(objects, kind, name).get("data", {})
        return {key: b64decode(value).decode() for key, value in values.items()} if kind == "Secret" else values

    environment = {}
    for source in container.get("envFrom", []):
        ((kind, reference),) = source.items()
        environment |= data({"configMapRef": "ConfigMap", "secretRef": "Secret"}[kind], reference["name"])
    for variable in container.get("env", []):
        match variable:
            case {"valueFrom": {"secretKeyRef": {"name": name, "key": key}}}:
                value = data("Secret", name)[key]
            case {"valueFrom": {"fieldRef": {"fieldPath": path}}}:
                value = {"status.podIP": "127.0.0.1", "spec.nodeName": "machine-1", "metadata.namespace": "katafleet"}[
                    path
                ]
            case _:
                value = variable["value"]
        environment[variable["name"]] = value
    words = container.get("command", []) + container.get("args", [])
    return [re.sub(r"\$\((\w+)\)", lambda match: environment[match[1]], word) for word in words], environment


def mounted(objects, template, container, path):
    """The text that a container finds at `path`, which is in a mounted ConfigMap."""
    folder, _, name = path.rpartition("/")
    (mount,) = (each for each in container["volumeMounts"] if each["mountPath"] == folder)
    (volume,) = (each for each in template["spec"]["volumes"] if each["name"] == mount["name"])
    return find(objects, "ConfigMap", volume["configMap"]["name"])["data"][name]


@contextmanager
def api_server(folder, crds):
    """Yields a function that runs kubectl against it."""
    need((_BIN / "kube-apiserver").exists(), f"Kubernetes is not installed in {_BIN}")
    clients, peers, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
    token = secrets.token_hex(16)
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    subprocess.run(["openssl", "genrsa", "-out", "sa.key", "2048"], cwd=folder, capture_output=True, check=True)
    etcd = f"""--data-dir=etcd --listen-client-urls={clients} --advertise-client-urls={clients}
        --listen-peer-urls={peers} --initial-advertise-peer-urls={peers} --initial-cluster=default={peers}"""
    server = f"""--etcd-servers={clients} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={port}
        --endpoint-reconciler-type=none --cert-dir=certs --token-auth-file=tokens.csv --authorization-mode=RBAC
        --service-cluster-ip-range=10.0.0.0/24 --disable-admission-plugins=ServiceAccount
        --service-account-issuer=https://127.0.0.1:{port} --service-account-key-file=sa.key
        --service-account-signing-key-file=sa.key"""

    def kubectl(*arguments, text=None):
        access = f"--server=https://127.0.0.1:{port}", f"--certificate-authority={folder}/certs/apiserver.crt"
        return _kubectl(folder, *access, f"--token={token}", *arguments, text=text)

    with ExitStack() as stack:
        for name, flags in (("etcd", etcd), ("kube-apiserver", server)):
            stack.enter_context(running([_BIN / name, *flags.split()], folder / f"{name}.log", cwd=folder, env={}))
        wait_for(lambda: kubectl("get", "--raw", "/readyz").returncode == 0, f"the API server in {folder}")
        for path in sorted(crds.glob("*.yaml.gz")):
            if "rayjobs" not in path.name:
                created = kubectl("create", "-f", "-", text=gzip.decompress(path.read_bytes()).decode())
                assert created.returncode == 0, created.stderr
        # `kubectl wait` fails at once on a definition that has no conditions yet.
        wait_for(lambda: kubectl("wait", "--for=condition=established", "crd", "--all").returncode == 0, "the CRDs")
        yield kubectl
