"""A fake evaluator, whose outputs depend only on the stones and the player's komi."""

import zlib
from types import SimpleNamespace

import numpy as np

from katafleet.configs import parse_config
from katafleet.nn.batch import GLOBALS, VALUES, Inputs, Outputs
from katafleet.worker.dispatch.dispatcher import run_requests
from katafleet.worker.search.forest import Forest, NetTraits
from katafleet.worker.search.records import OutputScales

STONE_PLANES = 0b111
TRAITS = NetTraits(np.array([(15, 20, 20, 20, 40, 0.25, 30)], OutputScales.dtype), 1, False)


class FakeSlot:
    def __init__(self, rows, frame, sharpness, optimistic):
        area = frame * frame
        self.inputs = Inputs(
            np.zeros((rows, area), np.int32), np.zeros((rows, GLOBALS), np.float32), np.zeros(rows, np.int32)
        )
        widths = (area + 1) * (1 + optimistic), VALUES, area
        self.outputs = Outputs(*(np.zeros((rows, width), np.float32) for width in widths))
        self.sharpness = sharpness
        self.symmetries = []
        self.global_features = []

    def submit(self, count, frame):
        for row in range(count):
            seen = (self.inputs.planes[row] & STONE_PLANES).tobytes() + self.inputs.global_features[row, 5].tobytes()
            generator = np.random.default_rng(zlib.crc32(seen))
            main, *optimistic = self.outputs.policy[row].reshape(-1, self.outputs.ownership.shape[1] + 1)
            main[:] = self.sharpness * generator.normal(size=len(main))
            self.outputs.values[row] = 0.2 * generator.normal(size=VALUES)
            self.outputs.ownership[row] = 2 * generator.normal(size=self.outputs.ownership.shape[1])
            for logits in optimistic:
                logits[:] = self.sharpness * generator.normal(size=len(logits))
            self.symmetries.append(int(self.inputs.symmetry[row]))
            self.global_features.append(self.inputs.global_features[row].copy())

    def wait(self):
        pass

    def native_calls(self, bucket, frame):
        return ()

    @property
    def evals(self):
        return len(self.symmetries)


class Searcher:
    """Runs requests on a forest with the fake evaluator."""

    def __init__(
        self,
        config="",
        *,
        games=1,
        frame=7,
        max_visits=200,
        cache_entries=0,
        sharpness=2.0,
        bots=(),
        trees=1,
        optimistic=False,
    ):
        self.forest = Forest(
            parse_config(config),
            games=games,
            frame=frame,
            max_visits=max_visits,
            cache_entries=cache_entries,
            bots=[parse_config(bot).search for bot in bots],
            trees=trees,
        )
        self.slot = FakeSlot(games, frame, sharpness, optimistic)
        self.evaluator = SimpleNamespace(slots=[self.slot], buckets=(games,), frames=(frame,), optimistic=optimistic)

    def __call__(self, request, traits=TRAITS):
        return run_requests(self.forest, self.evaluator, traits, [request])[0]

    def all(self, requests):
        return run_requests(self.forest, self.evaluator, TRAITS, requests)
