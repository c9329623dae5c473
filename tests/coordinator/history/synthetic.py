"""The stored history of a fleet that does not exist, written a page at a time so that a month takes seconds."""

import numpy as np

from katafleet.coordinator.history.archive import Archive
from katafleet.coordinator.history.levels import LEVELS, SLOTS_PER_PAGE
from katafleet.coordinator.history.pages import FIELDS, Table
from katafleet.coordinator.status import Event
from katafleet.storage import keys
from katafleet.storage.documents import wrap_blob

RATE = 20_000


def write_history(store, nodes, now, *, days=30, slow=()):
    """Every node has 8 GPUs. `slow` has (node, since, until) for each spell in which GPU 2 runs at 45%."""
    random, first = np.random.default_rng(0), now - days * 86_400
    for level in LEVELS:
        for start in level.pages(max(first, now - level.keep), now):
            times = start + level.step * np.arange(SLOTS_PER_PAGE)
            seconds = np.clip(now - times, 0, level.step) * (times >= first)
            slowed = np.zeros((len(nodes), 8, SLOTS_PER_PAGE))
            for node, since, until in slow:
                overlap = np.minimum(until, times + level.step) - np.maximum(since, times)
                slowed[nodes.index(node), 2] += np.maximum(0, overlap) / level.step
            noise = random.normal(1, 0.01, (5, *slowed.shape))
            pace = noise[0] * (1 - 0.55 * slowed)
            summed = {"evals": RATE * pace, "rows": 17 * pace, "peer_evals": RATE * noise[1], "playing": 1 + 0 * pace}
            summed |= {"device_busy": 0.95 * noise[2], "host_busy": 0.4 * noise[3]}
            worst = dict.fromkeys(("seconds", "compared", "measured", "limit_device"), 1 + 0 * pace)
            worst |= {"celsius": 62 * noise[4] + 30 * slowed, "slow_device": slowed, "throttled": slowed}
            of_nodes = {name: it.sum(1) for name, it in summed.items()} | {
                name: it.max(1) for name, it in worst.items()
            }
            for kind, gpus, rates in (
                ("devices", "01234567", summed | worst | {"pace": pace}),
                ("nodes", [""], of_nodes | {"pace": pace.min(1)}),
            ):
                names = [(node, gpu) for node in nodes for gpu in gpus]
                columns = [(rates.get(name, 0 * rates["pace"]) * seconds).reshape(len(names), -1) for name in FIELDS]
                table = Table(names, np.stack(columns, axis=2).astype(np.float32))
                store.put(keys.history_page(kind, level.step, start, "0"), wrap_blob(table.to_bytes()))
    archive = Archive(store)
    archive.add_events(_events(first, now, slow))
    archive.flush()


def _events(first, now, slow):
    for number, time in enumerate(np.arange(first, now, 3 * 3600).tolist()):
        yield Event(time=time, level="info", kind="net", text=f"main plays the net net-{number}")
    yield Event(time=now - 20 * 3600, level="info", kind="change", text="main changes maxVisits from 600 to 1000")
    yield Event(time=now - 16 * 3600, level="info", kind="retraction", text="data is retracted: --net net-3")
    yield Event(time=now - 5 * 3600, level="info", kind="start", text="a coordinator started on head")
    for node, since, until in slow:
        why = "GPU 2 at 45% (when busy, the device runs at 45% of its peers' speed: throttled (temperature) at 92 C)"
        yield Event(time=since, level="warning", kind="slow", node=node, text=f"{node} is slow: {why}")
        text = f"{node} is at full speed again. It was slow for {(until - since) / 60:.0f} min: {why}"
        yield Event(time=until, level="info", kind="recovery", node=node, text=text, seconds=until - since)
