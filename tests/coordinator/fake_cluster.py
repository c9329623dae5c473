"""A fleet on a fake clock. The coordinator, the workers and the store are real; Ray and the engine are not."""

import itertools
from dataclasses import replace

import pytest

from katafleet import __version__
from katafleet.common import clock
from katafleet.common.errors import KatafleetError
from katafleet.configs import load_config
from katafleet.coordinator.cluster import Found, Node, Report, WorkerLost
from katafleet.coordinator.control.core import Coordinator
from katafleet.coordinator.dashboard.overview import build_overview
from katafleet.coordinator.events import EventLog
from katafleet.coordinator.reporting.store_reading import StoreReader
from katafleet.coordinator.scheduling.placement import Settings
from katafleet.storage import Jobs, JobSpec, ProgressReader, open_store
from katafleet.worker.lane import LaneWorker
from tests.coordinator.fake_engine import FakeEngineHost, pack_fake_batch
from tests.storage.doubles import MemoryStore

MI300X = "AMD-Instinct-MI300X-OAM"
KEYS = {"gamesInFlight": 4, "commitSeconds": 5, "storePollSeconds": 1, "modelPollSeconds": 1}


class FakeActor:
    """A worker that makes one move a second in each game, and the `Link` to it."""

    version = __version__

    def __init__(self, order, gpu, error=""):
        self.order, self.gpu, self.error = order, gpu, error
        self.worker = LaneWorker(replace(order.spec, gpu=gpu))
        self.is_frozen = self.is_dead = self._is_asked = False
        self._is_parked = gpu in order.avoid
        self.has_ended = bool(error) and not self._is_parked
        self._timer = clock.repeat("worker", self._step)

    def _step(self):
        if self.is_frozen or self.has_ended or self._is_parked:
            return 1.0
        if host := self.worker._host:
            self.worker.poll_net()
            self.worker.supervise()
            host.play()
        if not self.worker.step_lane():
            self.has_ended = True
            try:
                self.worker.finish()
            except KatafleetError as error:
                self.error = str(error)
        return 1.0

    def slow_down(self):
        """Makes it play at a quarter of its speed, and returns the function that undoes that."""
        host = self.worker._host
        host.play = lambda: int(clock.monotonic()) % 4 or FakeEngineHost.play(host)
        return lambda: delattr(host, "play")

    def request_report(self):
        self._is_asked = True

    def take_report(self):
        if self.is_dead:
            raise WorkerLost("its process died")
        if self.is_frozen or not self._is_asked:
            return None
        self._is_asked, error = False, "" if self._is_parked else self.error
        return Report(self.order, self.gpu, self.worker.status(), self.has_ended, error)

    def stop(self):
        self.has_ended |= self._is_parked
        self.worker.stop()

    def kill(self):
        self.is_dead = True
        self._timer.close()


class FakeCluster:
    id, may_grow, autoscales = "fake", True, True

    def __init__(self):
        self._nodes, self._actors, self._ids = {}, [], itertools.count()
        self.demand = {}
        self.errors = {}
        """By node, the error with which its workers fail as they start."""

    def add_node(self, gpus=1, accelerator=MI300X):
        name = f"node{next(self._ids)}"
        self._nodes[name] = Node(name, name, "alive", 8 * (gpus or 1), gpus, accelerator if gpus else "")
        return name

    def set_state(self, node, state):
        self._nodes[node] = replace(self._nodes[node], state=state)
        for actor in self.actors(node):
            actor.kill() if state == "dead" else actor.stop()

    def actors(self, node=None):
        return [it for it in self._actors if not it.is_dead and node in (None, it.order.node)]

    def nodes(self):
        return [replace(it, free_gpus=it.gpus - len(self.actors(it.id))) for it in self._nodes.values()]

    def start(self, order):
        taken = {actor.gpu for actor in self.actors(order.node)}
        free = (str(index) for index in range(self._nodes[order.node].gpus) if str(index) not in taken)
        gpu = order.cpu_slot or next(free)
        self._actors.append(FakeActor(order, gpu, self.errors.get(order.node, "")))
        return self._actors[-1]

    def find_workers(self, known):
        unknown = [it for it in self.actors() if it.order.name not in known]
        return [Found(it.order.name, it.order.spec.job_id, it.order.node, it, it.version) for it in unknown]

    def set_demand(self, needs):
        self.demand = needs


class Serving:
    """A coordinator that runs on the fake clock until it is stopped or killed."""

    def __init__(self, fleet, cluster, run, settings):
        self._clock, before = fleet.clock, list(fleet.clock.timers)
        self.events = EventLog()
        self.coordinator = Coordinator(fleet.store, cluster, settings, self.events, run and (run.id, None))
        self._loop = clock.repeat("serve", self.coordinator.step)
        self._timers = [timer for timer in fleet.clock.timers if timer not in before]

    def kill(self):
        self.coordinator._feeds.follow({})
        for timer in self._timers:
            timer.close()

    def stop(self):
        self._loop.close()
        self.coordinator.close()


class FakeFleet:
    def __init__(self, fake_clock, url):
        self.clock, self.until, self.cluster = fake_clock, fake_clock.until, FakeCluster()
        self.url, self.store = url, open_store(url, create=True)
        self.jobs = Jobs(self.store)

    def serve(self, run=None, cluster=None, **settings):
        """Start the coordinator of `serve`, or that of a `run` of this job."""
        return Serving(self, cluster or self.cluster, run, Settings(**settings))

    def submit(self, name, keys=None, **spec):
        config = load_config("quick", [f"{key}={value}" for key, value in (KEYS | (keys or {})).items()])
        return self.jobs.submit(JobSpec(name=name, config_text=config.to_text(), **spec))

    def progress(self, job):
        return ProgressReader(self.store, job.id).read()

    def status(self):
        """What `katafleet status` shows."""
        return build_overview(self.until(lambda: StoreReader(self.store).read().status(clock.now())), clock.now())

    def shown(self, job):
        return next(it for it in self.status().jobs if it.name == job.name)

    def nodes_of(self, job):
        """The node of each of the job's workers that plays."""
        actors = (it for it in self.cluster.actors() if it.order.spec.job_id == job.id)
        return sorted(it.order.node for it in actors if it.worker.status().phase == "playing")

    def seeds(self, folder=""):
        """Those of the published games."""
        keys = [entry.key for entry in self.store.list(folder) if entry.key.endswith(".sgfs")]
        return [int(line) for key in keys for line in self.store.get(key).split()]

    def until_over(self, job):
        self.until(lambda: self.jobs.get(job.id).is_over and self.progress(job).is_closed)

    def until_more_games(self, job):
        before = self.progress(job).games
        self.until(lambda: self.progress(job).games > before)


@pytest.fixture
def fake_fleet(fake_clock, monkeypatch):
    """Every store that is opened, by commands too, is the fleet's one, which is in memory."""
    store = MemoryStore()
    monkeypatch.setattr("katafleet.storage.backends.opening.connect", lambda url: store)
    monkeypatch.setattr("katafleet.worker.lane.engine_host.EngineHost", FakeEngineHost)
    monkeypatch.setattr("katafleet.worker.lane.spool.pack_batch", pack_fake_batch)
    return FakeFleet(fake_clock, store.url)
