import os
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import settings
from xdist.scheduler import LoadFileScheduling

from tests.fake_clock import fake_clock  # noqa: F401
from tests.support import SHARED, need

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# boto3 would otherwise ask the cloud's metadata address for credentials.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
# ONNX Runtime would otherwise send telemetry, also where a test imports it before our own packages.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# The tests already fill every core, and the threads of BLAS and torch would spin while they wait for each other.
os.environ["OMP_NUM_THREADS"] = "1"

_FLEET_QUEUES = {
    "first fleet queue": (
        "test_faults",
        "test_autoscaling",
        "test_steering",
        "test_served",
        "test_sbatch",
        "test_train",
    ),
    "second fleet queue": ("test_cluster", "test_run", "test_troubles", "test_live", "test_wrong_device", "test_trial"),
}
"""The files that keep real fleets playing. A fleet uses CPU time for as long as its test waits, so more than two at
once mostly slow each other down."""


def _queue_of(test_id):
    """A test's file, unless that is in one of the fleet queues. One process runs each queue."""
    file = test_id.partition("::")[0]
    return next((queue for queue, names in _FLEET_QUEUES.items() if Path(file).stem in names), file)


def pytest_collection_modifyitems(items):
    """The longest queues start first, and then a long file that would otherwise be left to run alone at the end."""
    items.sort(key=lambda item: (_queue_of(item.nodeid) not in _FLEET_QUEUES, item.path.stem != "test_evaluation"))


def pytest_xdist_make_scheduler(config, log):
    scheduler = LoadFileScheduling(config, log)
    scheduler._split_scope = _queue_of
    return scheduler


def pytest_terminal_summary(terminalreporter):
    """Sum up the skips in two lines."""
    reasons = Counter(
        report.longrepr[2].removeprefix("Skipped: ") for report in terminalreporter.stats.get("skipped", [])
    )
    if reasons:
        commonest = "; ".join(f"{reason} ({count})" for reason, count in reasons.most_common(3))
        terminalreporter.line(f"{reasons.total()} skipped: {commonest}{'; and others' * (len(reasons) > 3)}.")
        terminalreporter.line("`make test ARGS=-rs` lists them all, and .ci/run installs the servers that they need.")


@pytest.fixture(scope="session")
def shared():
    """The folder with KataGo's full reference answers, trained nets and configs, which are not in the repository."""
    need((SHARED / "oracle").is_dir(), f"the reference data is not in {SHARED}")
    return SHARED
