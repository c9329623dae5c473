"""Every overlay before a real API server, Ray's own readers and our own command line."""

import copy
import os
import re
from string import Template

import pytest
import typer
import yaml

from katafleet.cli import build_app
from katafleet.configs import load_config
from katafleet.coordinator.training.session import STOP_SECONDS as TRAINER_STOP_SECONDS
from katafleet.coordinator.workers.live_workers import STOP_SECONDS
from katafleet.nn.machine.devices import MI300X_IDS
from tests.k8s.manifests import GPU_OVERLAYS, K8S, api_server, build, containers, find, launch, mounted, pod_templates
from tests.support import ROOT


@pytest.fixture(scope="module")
def apply(shared, built, tmp_path_factory):
    """A dry run on the server. Warnings fail it, and so does anything that the `restricted` standard forbids."""
    with api_server(tmp_path_factory.mktemp("api"), shared / "crds") as kubectl:
        namespace = yaml.safe_dump(find(built["mi300x"], "Namespace"))
        assert kubectl("apply", "-f", "-", text=namespace).returncode == 0
        flags = "--dry-run=server", "--validate=strict", "--warnings-as-errors", "--namespace=katafleet"
        yield lambda objects: kubectl("apply", *flags, "-f", "-", text=yaml.safe_dump_all(objects))


def pods(objects):
    return [
        {"apiVersion": "v1", "kind": "Pod", "metadata": each.get("metadata", {}) | {"name": name}, "spec": each["spec"]}
        for name, each in pod_templates(objects).items()
    ]


def test_the_api_server_accepts_every_object_and_pod_template(apply, objects):
    wanted = objects + pods(objects)
    result = apply(wanted)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.count("(server dry run)") == len(wanted)


def test_the_api_server_would_notice_mistakes(apply, built):
    objects = copy.deepcopy(built["mi300x"])
    cluster, templates = find(objects, "RayCluster"), pod_templates(objects)
    cluster["spec"]["autoscalerOptions"]["idleSeconds"] = 1
    containers(templates["workers"])["ray"]["resources"]["limits"]["amd.com/gpu"] = "500m"
    del templates["head"]["spec"]["securityContext"]
    result = apply([cluster, *pods(objects)])
    for complaint in ("idleSeconds", "must be an integer", "runAsNonRoot"):
        assert complaint in result.stderr


@pytest.mark.parametrize(
    ("overlay", "gpus", "labels"),
    [("mi300x", 8, {"ray.io/accelerator-type": "AMD-Instinct-MI300X-OAM"}), ("nvidia", 1, {}), ("cpu-trial", None, {})],
)
def test_rays_autoscaler_reads_a_group_that_scales_from_zero(built, overlay, gpus, labels):
    from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr

    types = _derive_autoscaling_config_from_ray_cr(find(built[overlay], "RayCluster"))["available_node_types"]
    head, workers = types["headgroup"], types["workers"]
    assert head["resources"]["CPU"] == head["resources"]["GPU"] == 0
    assert workers["min_workers"] == 0 < workers["max_workers"]
    assert (workers["resources"].get("GPU"), workers["labels"]) == (gpus, labels)
    assert workers["resources"]["CPU"] >= 1


@pytest.mark.parametrize(("overlay", "shipped", "gpus"), [("mi300x", 4, 8), ("nvidia", 8, 1)])
def test_the_fleets_greatest_size_is_set_in_one_place(tmp_path, overlay, shipped, gpus):
    objects = build(overlay, tmp_path, [("workers.yaml", f"maxReplicas, value: {shipped}", "maxReplicas, value: 37")])
    assert find(objects, "RayCluster")["spec"]["workerGroupSpecs"][0]["maxReplicas"] == 37
    allowed = find(objects, "PrometheusRule")["spec"]["groups"][0]["rules"][0]
    assert allowed == {"record": "katafleet:gpus_allowed", "expr": f"vector( 37 * {gpus} )"}


def test_an_overlay_builds_without_monitoring(tmp_path):
    objects = build("mi300x", tmp_path, [("kustomization.yaml", "- ../../monitoring", "")])
    assert {"RayCluster", "PrometheusRule"} & {each["kind"] for each in objects} == {"RayCluster"}


@pytest.mark.parametrize("overlay", GPU_OVERLAYS)
def test_a_gpu_overlay_starts_only_a_bounded_check_on_one_of_the_workers_gpus(built, overlay):
    (job,) = (each for each in built[overlay] if each["kind"] == "Job")
    assert (job["metadata"]["name"], job["spec"]["backoffLimit"]) == ("first-check", 0)
    assert job["spec"]["activeDeadlineSeconds"] > 0
    check, worker = job["spec"]["template"]["spec"], pod_templates(built[overlay])["workers"]["spec"]
    (resource,) = (name for name in worker["containers"][0]["resources"]["limits"] if name.endswith("/gpu"))
    assert check["containers"][0]["resources"]["limits"][resource] == 1
    for field in ("affinity", "tolerations", "securityContext"):
        assert check.get(field) == worker.get(field)
    load_config(launch(built[overlay], check["containers"][0])[1]["CONFIG"])


@pytest.mark.parametrize("overlay", GPU_OVERLAYS)
def test_the_components_reach_every_pod_that_needs_them(apply, with_components, overlay):
    objects = with_components[overlay]
    queue, templates = find(objects, "LocalQueue"), pod_templates(objects)
    result = apply([each for each in objects if each is not queue] + pods(objects))  # the server lacks Kueue's CRDs
    assert (result.returncode, result.stderr) == (0, "")

    (secret,) = find(objects, "ServiceAccount")["imagePullSecrets"]
    assert find(objects, "Secret", secret["name"])["type"] == "kubernetes.io/dockerconfigjson"

    for template in templates.values():
        (user,) = (each for each in containers(template).values() if "envFrom" in each)
        environment = launch(objects, user)[1]
        assert environment["AWS_CA_BUNDLE"] == environment["SSL_CERT_FILE"]
        assert mounted(objects, template, user, environment["AWS_CA_BUNDLE"]) == "a certificate"

    def queue_of(each):
        return each.get("metadata", {}).get("labels", {}).get("kueue.x-k8s.io/queue-name")

    assert queue_of(templates["workers"]) == queue_of(find(objects, "Job", "first-check")) == queue["metadata"]["name"]
    assert queue_of(templates["head"]) is queue_of(find(objects, "RayCluster")) is None


@pytest.mark.parametrize("overlay", GPU_OVERLAYS)
def test_the_trainer_has_one_of_the_workers_gpus_and_keeps_its_folder(with_components, overlay):
    objects = with_components[overlay]
    trainer, worker = (pod_templates(objects)[name]["spec"] for name in ("trainer", "workers"))
    (container,) = trainer["containers"]
    (resource,) = (name for name in worker["containers"][0]["resources"]["limits"] if name.endswith("/gpu"))
    assert container["resources"]["limits"][resource] == 1
    for field in ("affinity", "tolerations", "securityContext"):
        assert trainer.get(field) == worker.get(field)
    (_, name, *words), environment = launch(objects, container)
    given = typer.main.get_command(build_app()).commands[name].make_context(name, words).params
    (claim,) = find(objects, "StatefulSet", "trainer")["spec"]["volumeClaimTemplates"]
    (volume,) = (it["mountPath"] for it in container["volumeMounts"] if it["name"] == claim["metadata"]["name"])
    assert given["dir"].startswith(f"{volume}/") and given["katago"] in trainer["initContainers"][0]["command"][-1]
    assert (
        given["store"] == environment["STORE"] and trainer["terminationGracePeriodSeconds"] > 2 * TRAINER_STOP_SECONDS
    )


def test_ray_takes_the_start_parameters_and_listens_where_the_probes_look(objects):
    import ray
    from ray.scripts.scripts import start

    spec = find(objects, "RayCluster")["spec"]
    assert spec["rayVersion"].split(".")[:2] == ray.__version__.split(".")[:2]
    for group in [spec["headGroupSpec"], *spec["workerGroupSpecs"]]:
        container = group["template"]["spec"]["containers"][0]
        _, environment = launch(objects, container)
        words = [f"--{key}={Template(value).substitute(environment)}" for key, value in group["rayStartParams"].items()]
        port = start.make_context("start", words).params["node_manager_port"] or 6379
        assert container["livenessProbe"]["tcpSocket"] == container["readinessProbe"]["tcpSocket"] == {"port": port}


def test_our_commands_parse(objects):
    parsed = {}
    for template in pod_templates(objects).values():
        for name, container in containers(template).items():
            words, _ = launch(objects, container)
            if words[:1] == ["katafleet"]:
                command, words = typer.main.get_command(build_app()), words[1:]
                while hasattr(command, "commands"):
                    command = command.commands[words.pop(0)]
                parsed[name] = command.make_context(name, words).params
    if "submit" in parsed:
        assert parsed["coordinator"]["store"] == parsed["submit"]["store"]
        assert parsed["submit"]["games"]
        load_config(parsed["submit"]["config"], parsed["submit"]["overrides"] or ())
    limits = containers(pod_templates(objects)["workers"])["ray"]["resources"]["limits"]
    assert parsed["coordinator"]["backend"] == ("auto" if any("/gpu" in name for name in limits) else "onnxruntime")


def test_a_worker_has_time_for_its_last_commit(objects):
    template = pod_templates(objects)["workers"]
    _, environment = launch(objects, containers(template)["ray"])
    drain = int(environment["RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S"])
    assert STOP_SECONDS < drain < template["spec"]["terminationGracePeriodSeconds"]
    assert "AWS_SECRET_ACCESS_KEY" in environment or not environment["STORE"].startswith("s3://")


def test_every_pod_has_the_one_account_and_only_the_head_its_token(objects):
    account, templates = find(objects, "ServiceAccount")["metadata"]["name"], pod_templates(objects)
    assert {template["spec"]["serviceAccountName"] for template in templates.values()} == {account}
    assert [name for name, it in templates.items() if it["spec"].get("automountServiceAccountToken", True)] == ["head"]


def test_the_workers_fit_every_kind_of_mi300x_that_is_not_partitioned(built):
    spec = pod_templates(built["mi300x"])["workers"]["spec"]
    (term,) = spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
    ids = [f"{number:x}" for number in MI300X_IDS]
    device, partition = term["matchExpressions"]
    assert device == {"key": "amd.com/gpu.device-id", "operator": "In", "values": ids}
    assert (partition["key"], partition["operator"]) == ("amd.com/compute-memory-partition", "NotIn")
    assert {"cpx_nps1", "cpx_nps4", "dpx_nps2", "qpx_nps4", "spx_nps1"} - set(partition["values"]) == {"spx_nps1"}
    assert "nodeSelector" not in spec


def test_the_trials_pods_share_one_node_and_its_volume(built):
    objects = built["cpu-trial"]
    claim = find(objects, "PersistentVolumeClaim", "store")["metadata"]["name"]
    for template in pod_templates(objects).values():
        spec = template["spec"]
        (rule,) = spec["affinity"]["podAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
        assert rule["labelSelector"]["matchLabels"].items() <= template["metadata"]["labels"].items()
        assert {"name": "store", "persistentVolumeClaim": {"claimName": claim}} in spec["volumes"]
        assert spec["securityContext"]["fsGroup"] == spec["securityContext"]["runAsGroup"]
        (user,) = (each for each in containers(template).values() if "envFrom" in each)
        (folder,) = (mount["mountPath"] for mount in user["volumeMounts"] if mount["name"] == "store")
        assert launch(objects, user)[1]["STORE"].startswith(f"{folder}/")


def test_everything_agrees_on_the_coordinators_port_token_and_image(objects):
    templates = pod_templates(objects)
    coordinator = containers(templates["head"])["coordinator"]
    words, environment = launch(objects, coordinator)
    (port,) = coordinator["ports"]
    outsiders = find(objects, "NetworkPolicy")["spec"]["ingress"][1]
    assert coordinator["restartPolicy"] == "Always"
    assert f"--dashboard=0.0.0.0:{port['containerPort']}" in words
    assert {
        coordinator["livenessProbe"]["httpGet"]["port"],
        find(objects, "Service", "dashboard")["spec"]["ports"][0]["targetPort"],
        *(allowed["port"] for allowed in outsiders["ports"]),
    } == {port["containerPort"]}
    for monitor in (each for each in objects if each["kind"] == "PodMonitor"):
        assert monitor["spec"]["podMetricsEndpoints"][0]["port"] == port["name"]

    secret = find(objects, "Secret", find(objects, "RayCluster")["spec"]["authOptions"]["secretName"])
    assert list(secret["data"]) == ["auth_token"]
    assert environment["RAY_AUTH_TOKEN"]
    images = {each["image"] for template in templates.values() for each in containers(template).values()}
    assert images == {coordinator["image"]} != {"katafleet"}


@pytest.mark.parametrize("name", ["rocm", "cuda", "cpu"])
def test_an_image_has_its_scripts_and_the_pods_user(built, name):
    text = (K8S / "images" / f"{name}.Dockerfile").read_text()
    allowed = set(re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE))
    scripts = re.findall(r"/source/(\S+)", text)
    assert len(scripts) == 2
    assert all(script in allowed and os.access(ROOT / script, os.X_OK) for script in scripts)
    assert {path.parent.name for path in ROOT.glob("*/__init__.py")} - {"tests"} <= allowed
    user = pod_templates(built["mi300x"])["workers"]["spec"]["securityContext"]["runAsUser"]
    assert f"\nUSER {user}:{user}\n" in text
