"""The nets that an engine has open, and their counters."""

import threading
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from katafleet.nn import Sample
from katafleet.storage.records.origins import Origin
from katafleet.worker.dispatch.dispatcher import Dispatcher
from katafleet.worker.dispatch.net_batches import NetBatches
from katafleet.worker.engine.loaded_net import LoadedNet


@dataclass(eq=False)
class OpenNet:
    """A loaded net that the dispatcher sends batches to."""

    loaded: LoadedNet
    batches: NetBatches
    users: int = 1
    """The reference count: one while the games may use the net, and one while it is the newest or a match bot's."""
    evals_taken: int = 0

    def take_evals(self) -> Counter[Origin]:
        before, self.evals_taken = self.evals_taken, self.batches.evals_and_batches()[0].total()
        return Counter({self.loaded.origin: self.evals_taken - before})


class OpenNets:
    """Keeps each net open for as long as a game may use it. It is thread-safe."""

    def __init__(self, dispatcher: Dispatcher, loaded_nets: Sequence[LoadedNet]) -> None:
        """`loaded_nets` has one net for each bot, the same object where bots share a net."""
        self._dispatcher = dispatcher
        self._lock = threading.Lock()
        self._open: set[OpenNet] = set()
        self._closed_evals: Counter[int] = Counter()
        self._closed_batches: Counter[int] = Counter()
        self._closed_samples: list[Sample] = []
        self._untaken_evals: Counter[Origin] = Counter()
        self._closers: list[threading.Thread] = []
        opened = {loaded: self._add(loaded) for loaded in dict.fromkeys(loaded_nets)}
        self.of_bots = [opened[loaded] for loaded in loaded_nets]
        self.newest = self.of_bots[0]

    def __len__(self) -> int:
        return len(self._open)

    def _add(self, loaded: LoadedNet) -> OpenNet:
        net = OpenNet(loaded, self._dispatcher.add_net(loaded.evaluator))
        with self._lock:
            self._open.add(net)
        return net

    def switch(self, loaded: LoadedNet) -> None:
        """Make this the newest net. The previous one is closed once no game uses it."""
        net = self._add(loaded)
        with self._lock:
            before, self.newest = self.newest, net
        self.release(before)

    def use_newest(self) -> OpenNet:
        """Return the newest net, and keep it open until the caller passes it to `release`."""
        with self._lock:
            self.newest.users += 1
            return self.newest

    def release(self, net: OpenNet) -> None:
        with self._lock:
            net.users -= 1
            if net.users == 0 and net in self._open:
                self._close(net)

    def _close(self, net: OpenNet) -> None:
        self._open.remove(net)
        evals, batches = net.batches.evals_and_batches()
        self._closed_evals += evals
        self._closed_batches += batches
        self._untaken_evals += net.take_evals()
        if sample := net.batches.take_sample():
            self._closed_samples.append(sample)

        def close() -> None:
            self._dispatcher.remove_net(net.batches)
            net.loaded.evaluator.close()

        # Freeing a device's memory can take long enough to leave it idle, so no engine thread waits for that.
        closer = threading.Thread(target=close, name="close-net")
        closer.start()
        self._closers = [thread for thread in self._closers if thread.is_alive()] + [closer]

    def close(self) -> None:
        with self._lock:
            for net in list(self._open):
                self._close(net)
        for closer in self._closers:
            closer.join()

    def take_samples(self) -> list[Sample]:
        with self._lock:
            closed, self._closed_samples = self._closed_samples, []
            return closed + [sample for net in self._open if (sample := net.batches.take_sample())]

    def take_evals(self) -> Counter[Origin]:
        with self._lock:
            closed, self._untaken_evals = self._untaken_evals, Counter()
            return sum((net.take_evals() for net in self._open), closed)

    def evals_and_batches(self) -> tuple[Counter[int], Counter[int]]:
        """Return the evaluations and the batches by bucket, summed over all open and closed nets."""
        with self._lock:
            evals, batches = self._closed_evals.copy(), self._closed_batches.copy()
            for net in self._open:
                own_evals, own_batches = net.batches.evals_and_batches()
                evals += own_evals
                batches += own_batches
            return evals, batches
