"""KataGo selfplay training data from a fleet of GPUs. `docs/api.md` describes these names, which load on first use."""

# `typing` is not imported: under `python -m katafleet`, a file in the user's folder could still shadow it here.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from katafleet.api.data import data_stats, list_data, prune, restore, retract
    from katafleet.api.fleet import (
        cancel,
        change,
        drain,
        get_job,
        list_jobs,
        pause,
        resume,
        show_job,
        status,
        submit,
        wait,
    )
    from katafleet.api.mirroring import sync
    from katafleet.api.nets import publish
    from katafleet.api.past import events, history
    from katafleet.api.playing import run
    from katafleet.api.ratings import rate
    from katafleet.api.rows import Rows, read_rows
    from katafleet.api.training import train
    from katafleet.common.errors import InputError, KatafleetError
    from katafleet.coordinator.dashboard.overview import Overview
    from katafleet.coordinator.data.files import DataChange, DataEntry
    from katafleet.coordinator.data.stats import DataStats, GroupStats
    from katafleet.coordinator.history.records import History
    from katafleet.coordinator.jobs.describing import JobDetails, JobInfo
    from katafleet.coordinator.nets.publishing import Published
    from katafleet.coordinator.playing.run_summary import RunSummary
    from katafleet.coordinator.ratings.table import PlayerRating, Ratings
    from katafleet.coordinator.status import Event
    from katafleet.coordinator.training.options import TrainSummary
    from katafleet.storage.data.pruning import PruneReport
    from katafleet.storage.errors import DamagedObject, NameTaken, StoreUnavailable
    from katafleet.storage.mirror.report import MirrorReport

__all__ = [
    "DamagedObject",
    "DataChange",
    "DataEntry",
    "DataStats",
    "Event",
    "GroupStats",
    "History",
    "InputError",
    "JobDetails",
    "JobInfo",
    "KatafleetError",
    "MirrorReport",
    "NameTaken",
    "Overview",
    "PlayerRating",
    "PruneReport",
    "Published",
    "Ratings",
    "Rows",
    "RunSummary",
    "StoreUnavailable",
    "TrainSummary",
    "__version__",
    "cancel",
    "change",
    "data_stats",
    "drain",
    "events",
    "get_job",
    "history",
    "list_data",
    "list_jobs",
    "pause",
    "prune",
    "publish",
    "rate",
    "read_rows",
    "restore",
    "resume",
    "retract",
    "run",
    "show_job",
    "status",
    "submit",
    "sync",
    "train",
    "wait",
]

__version__ = "0.2.0"

_NAMES_BY_MODULE = {
    "common.errors": ("InputError", "KatafleetError"),
    "coordinator.dashboard.overview": ("Overview",),
    "coordinator.data.files": ("DataChange", "DataEntry"),
    "coordinator.data.stats": ("DataStats", "GroupStats"),
    "coordinator.history.records": ("History",),
    "coordinator.status": ("Event",),
    "coordinator.jobs.describing": ("JobDetails", "JobInfo"),
    "coordinator.nets.publishing": ("Published",),
    "coordinator.playing.run_summary": ("RunSummary",),
    "coordinator.ratings.table": ("PlayerRating", "Ratings"),
    "coordinator.training.options": ("TrainSummary",),
    "api.data": ("data_stats", "list_data", "prune", "restore", "retract"),
    "api.fleet": (
        "cancel",
        "change",
        "drain",
        "get_job",
        "list_jobs",
        "pause",
        "resume",
        "show_job",
        "status",
        "submit",
        "wait",
    ),
    "api.mirroring": ("sync",),
    "api.nets": ("publish",),
    "api.past": ("events", "history"),
    "api.playing": ("run",),
    "api.ratings": ("rate",),
    "api.rows": ("Rows", "read_rows"),
    "api.training": ("train",),
    "storage.data.pruning": ("PruneReport",),
    "storage.errors": ("DamagedObject", "NameTaken", "StoreUnavailable"),
    "storage.mirror.report": ("MirrorReport",),
}

if not TYPE_CHECKING:  # hidden from type checkers, so that they still catch a misspelt name

    def __getattr__(name: str) -> object:
        for module, names in _NAMES_BY_MODULE.items():
            if name in names:
                import importlib
                import logging

                # Without a handler, Python would print our warnings in a script that has not set up logging.
                if not (logger := logging.getLogger(__name__)).handlers:
                    logger.addHandler(logging.NullHandler())
                return getattr(importlib.import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
