import os
from collections import Counter

import pytest
from hypothesis import settings

from tests.fake_clock import fake_clock  # noqa: F401
from tests.support import SHARED, need

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# boto3 would otherwise ask the cloud's metadata address for credentials.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
# ONNX Runtime would otherwise send telemetry, also where a test imports it before our own packages.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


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
