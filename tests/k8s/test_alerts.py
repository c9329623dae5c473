"""Each alert under `promtool`, firing and not firing. Samples are a minute apart."""

import re

import pytest
import yaml

from katafleet.coordinator.dashboard.limits import SLOW_PACE
from katafleet.coordinator.dashboard.metrics import exposition
from tests.coordinator.dashboard.simulated import MARKUP, fleet_named
from tests.k8s.prometheus import RULES, promtool

ALERTS = {rule["alert"]: rule for group in RULES["groups"] for rule in group["rules"] if "alert" in rule}
WORKER = '{node="a", gpu="0", job_name="main"}'
OTHER = '{node="a", gpu="1", job_name="main"}'
NODE = '{node="a"}'
JOB = '{job_name="main"}'


def worker(evals, playing):
    return {f"evals_total{WORKER}": evals, f"worker_playing{WORKER}": playing}


def paces(first, second):
    return {f"worker_pace_ratio{WORKER}": first, f"worker_pace_ratio{OTHER}": second}


def throttled(reason, values):
    return {f'gpu_throttled{WORKER[:-1]}, reason="{reason}"}}': values}


def growth(gpus, waiting="16x30"):
    return {'node_gpus{node="a"}': gpus, "workers_waiting": waiting}


CASES = {
    "KatafleetWorkerStalled": {
        "fires when evaluations stop": worker("0+900x15 13500x15", "1x31"),
        "fires when each replacement hangs too": worker("0+900x15 13500x15", "1x15" + " 0 1 1" * 5),
        "is quiet while it plays": worker("0+900x30", "1x30"),
        "is quiet when the job has ended": worker("0+900x23 20700x7", "1x23 0x7"),
        "is quiet through a long compile": worker("0x28 0 900", "0x28 1 1"),
        "is quiet when the counter starts again": worker("0+900x20 0+900x9", "1x30"),
    },
    "KatafleetWorkerSilent": {
        "fires": {f"node_silent_workers{NODE}": "0x20 1x9"},
        "is quiet when the worker is replaced in time": {f"node_silent_workers{NODE}": "0x26 1 1 0 0"},
    },
    "KatafleetNodeFailing": {
        "fires at the third failure": {f"node_recent_failures{NODE}": "0x20 1 2 3x7"},
        "fires for a device that is set aside": {f"node_set_aside_gpus{NODE}": "0x20 1x9"},
        "is quiet for one failure": {f"node_recent_failures{NODE}": "0x20 1x9", f"node_set_aside_gpus{NODE}": "0x30"},
    },
    "KatafleetStoreUnreachable": {
        "fires": {"store_reachable": "1x20 0x9"},
        "is quiet in a short outage": {"store_reachable": "1x27 0x2"},
    },
    "KatafleetNodeSlow": {
        "fires for a node at half speed": paces("0.5x30", "0.5x30"),
        "fires just under the dashboard's own line": paces(*[f"{SLOW_PACE - 0.01}x30"] * 2),
        "is quiet just over it": paces(*[f"{SLOW_PACE + 0.01}x30"] * 2),
        "is quiet for a short dip": paces("1x25 0.1x4", "1x25 0.1x4"),
    },
    "KatafleetGpuThrottled": {
        "fires for a hot GPU": throttled("temperature", "0x15 1x14"),
        "fires when it cools down now and then": throttled("hardware slowdown", "1 1 1 0 " * 7 + "1 1 1"),
        "is quiet at the power cap": throttled("power cap", "1x30"),
        "is quiet for a short spell": throttled("temperature", "0x24 1x3 0 0"),
    },
    "KatafleetGpuMemoryErrors": {
        "fires at a rise": {f"gpu_uncorrected_errors_total{WORKER}": "2x28 3 3"},
        "fires after the worker has gone": {f"gpu_uncorrected_errors_total{WORKER}": "0x10 1 stale"},
        "is quiet for old errors": {f"gpu_uncorrected_errors_total{WORKER}": "2x30"},
        "is quiet when the driver is reloaded": {f"gpu_uncorrected_errors_total{WORKER}": "2x20 0x9"},
    },
    "KatafleetUploadsFailing": {
        "fires while errors go on": {f"upload_errors_total{WORKER}": "0x15 1+4x14"},
        "is quiet for a single error": {f"upload_errors_total{WORKER}": "0x27 1x2"},
        "is quiet after recovery": {f"upload_errors_total{WORKER}": "0+4x20 80x10"},
    },
    "KatafleetNetRejected": {
        "fires": {f"job_net_rejected{JOB}": "0x25 1x4"},
        "is quiet once a newer net plays": {f"job_net_rejected{JOB}": "1x25 0x4"},
    },
    "KatafleetGateStalled": {
        "fires": {f"job_waits_for_gate{JOB}": "0x10 1x19"},
        "is quiet once a net has passed": {f"job_waits_for_gate{JOB}": "1x25 0x4"},
    },
    "KatafleetTrainerDown": {
        "fires": {f"trainer_running{JOB}": "1x10 0x19"},
        "fires when each restart fails": {f"trainer_running{JOB}": "0 0 1 " * 10 + "0"},
        "is quiet through a restart": {f"trainer_running{JOB}": "1x25 0x4"},
    },
    "KatafleetJobBlocked": {
        "fires": {f"job_blocked{JOB}": "0x10 1x19"},
        "is quiet at first": {f"job_blocked{JOB}": "0x25 1x4"},
    },
    "KatafleetWorkersWaiting": {
        "fires when no node comes": {"workers_waiting": "16x30"},
        "fires when only some come": growth(gpus="8x30"),
        "is quiet at the greatest size": growth(gpus="32x30"),
        "is quiet while a lost node is replaced": growth(gpus="32x15 24x14"),
        "is quiet when the jobs have all that they ask for": growth(gpus="8x30", waiting="0x30"),
    },
    "KatafleetCoordinatorNotStarted": {
        "fires when the head never comes": {"coordinator_starting": "1x30"},
        "is quiet through a restart": {"coordinator_starting": "0x27 1x2"},
    },
    "KatafleetCoordinatorDown": {
        "fires when it is gone": {"status_age_seconds": "0.3x10 stale"},
        "fires when its loop is stuck": {"status_age_seconds": "0.3x10 60+60x19"},
        "is quiet through a restart": {"status_age_seconds": "0.3x24 stale _ _ 0.3x2"},
    },
}


@pytest.mark.parametrize("alert", ALERTS)
def test_an_alert_fires_only_when_it_should(alert, tmp_path):
    assert {name.split()[0] for name in CASES[alert]} == {"fires", "is"}
    tests = [
        {
            "name": name,
            "interval": "1m",
            "input_series": [{"series": f"katafleet_{key}", "values": values} for key, values in series.items()],
            "promql_expr_test": [
                {
                    "expr": f'count(ALERTS{{alertname="{alert}", alertstate="firing"}}) or vector(0)',
                    "eval_time": "30m",
                    "exp_samples": [{"labels": "{}", "value": int(name.startswith("fires"))}],
                }
            ],
        }
        for name, series in CASES[alert].items()
    ]
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(RULES))
    (tmp_path / "tests.yaml").write_text(yaml.safe_dump({"rule_files": ["rules.yaml"], "tests": tests}))
    promtool("test", "rules", "tests.yaml", cwd=tmp_path)


def test_the_alerts_read_metrics_that_exist_and_pass_promtools_lint():
    text = exposition(fleet_named(MARKUP)).decode()
    promtool("check", "metrics", input=text)
    used = {name for rule in ALERTS.values() for name in re.findall(r"katafleet_\w+", rule["expr"])}
    assert used <= set(re.findall(r"# TYPE (\w+)", text))
