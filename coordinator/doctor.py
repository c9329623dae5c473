"""`doctor`: checks a node's devices, host, Ray and store, and runs a net's self-check on it."""

import textwrap
from collections.abc import Callable, Iterator, Sequence

from katafleet.common.errors import KatafleetError
from katafleet.configs import Config
from katafleet.nn import Net, choose_backend, parse_net
from katafleet.nn.machine.devices import Gpu, find_gpus
from katafleet.nn.machine.diagnosis import Finding, check_devices, check_host
from katafleet.nn.machine.host import available_cores, memory_bytes


def newest_net(source: str) -> Net:
    """Return the net that a new job would play from this model source."""
    from katafleet.coordinator.nets.feed import NetFeed
    from katafleet.coordinator.nets.sources import absolute_source

    feed = NetFeed(absolute_source(source))
    feed.poll()
    assert feed.newest is not None
    return parse_net(feed.newest.data, feed.newest.name)


def run_checks(
    config: Config, net: Net, backend: str, store: str | None, address: str | None, *, need_gpu: bool = False
) -> Iterator[Finding]:
    """Run every check, and yield its findings. A failed check does not stop the later ones."""
    gpus = find_gpus()
    yield from check_devices()
    yield check_host(gpus, available_cores(), memory_bytes())
    yield _guarded("ray", lambda: _ray(gpus, address))
    yield _guarded("store", lambda: _store(store))
    yield _guarded("self-check", lambda: _self_check(config, net, backend, need_gpu))


def finding_text(finding: Finding) -> str:
    text = f"{finding.status:<8} {finding.check:<13}{finding.detail}"
    return text + (textwrap.indent(f"\nremedy: {finding.remedy}", " " * 22) if finding.remedy else "")


def _guarded(check: str, run: Callable[[], Finding]) -> Finding:
    try:
        return run()
    except (KatafleetError, OSError) as error:
        return Finding(check, "failed", str(error))


def _ray(gpus: Sequence[Gpu], address: str | None) -> Finding:
    from katafleet.coordinator.on_ray.detection import gpus_seen_by_ray

    seen = gpus_seen_by_ray(address)
    detail = f"{'the cluster has' if address else 'Ray detects'} {seen} GPUs here, and {len(gpus)} are visible"
    if seen >= len(gpus):
        return Finding("ray", "ok", detail)
    remedy = f"pass --num-gpus={len(gpus)} to `ray start`"
    if gpus[0].vendor == "amd":
        remedy += ", or install ROCm's amdsmi Python package"
    if address:
        return Finding("ray", "failed", detail, remedy)
    return Finding("ray", "warning", detail, f"to join a cluster, {remedy}. A plain `katafleet run` needs neither")


def _store(url: str | None) -> Finding:
    from katafleet.storage import open_store

    if url is None:
        return Finding("store", "skipped", "no --store was given")
    return Finding("store", "ok", f"{open_store(url, create=True).url} takes create-only writes")


def _self_check(config: Config, net: Net, backend: str, need_gpu: bool) -> Finding:
    from katafleet.worker.engine import load_net, plan_engine

    choice = choose_backend(backend, config.evaluator)
    if need_gpu and not choice.on_gpu:
        remedy = "give this process a GPU. On Kubernetes, that takes a GPU limit and the vendor's device plugin"
        return Finding("self-check", "failed", f"{choice.name} would play on the CPU ({choice.reason})", remedy)
    evaluator = load_net(net.name, net, config, choice, plan_engine(config, choice, net=net)).evaluator
    evaluator.close()
    where = f"{choice.name} on {choice.device} in {evaluator.precision} ({choice.reason})"
    detail = f"{net.name} passes with {where}, buckets {list(evaluator.checked_buckets)}"
    return Finding("self-check", "ok", f"{detail}; {rounding}" if (rounding := evaluator.net.rounding) else detail)
