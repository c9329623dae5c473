"""The worker that plays one job on one device and keeps its games in the store. It knows nothing of Ray.

Importing this package loads neither the engine nor a back end.
"""

from katafleet.worker.lane.status import LaneSpec, LaneStatus, Outcome, Phase
from katafleet.worker.lane.worker import LaneWorker

__all__ = ["LaneSpec", "LaneStatus", "LaneWorker", "Outcome", "Phase"]
