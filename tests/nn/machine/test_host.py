import pytest

from katafleet.nn.machine.host import available_cores, memory_bytes

VERSION_1 = "5:memory:/slurm/job_7/step_0\n3:cpu,cpuacct:/slurm/job_7/step_0\n1:name=systemd:/other\n0::/\n"


def version_2(folder, quota, memory):
    return {f"{folder}/cpu.max": f"{quota} 100000", f"{folder}/memory.max": memory}


def version_1(folder, quota, memory):
    cpu = {f"cpu,cpuacct/{folder}/cpu.cfs_quota_us": quota, f"cpu,cpuacct/{folder}/cpu.cfs_period_us": 100000}
    return cpu | {f"memory/{folder}/memory.limit_in_bytes": memory}


@pytest.mark.parametrize(
    ("membership", "files", "is_limited"),
    [
        ("0::/\n", version_2(".", 50000, 4096), True),
        ("0::/job_7/step_0\n", version_2("job_7", 50000, 4096) | version_2("job_7/step_0", "max", "max"), True),
        ("0::/job_7/step_0\n", version_2("job_8", 50000, 4096) | version_2("job_7", "max", "max"), False),
        (VERSION_1, version_1("slurm/job_7", 50000, 4096) | version_1("slurm/job_7/step_0", -1, 2**63 - 4096), True),
        (VERSION_1, version_1(".", 50000, 4096), True),
        (VERSION_1, version_1("other", 50000, 4096) | version_1(".", -1, 2**63 - 4096), False),
    ],
)
def test_the_limits_of_a_container_or_a_slurm_job_count(tmp_path, monkeypatch, membership, files, is_limited):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(8)))
    unlimited = available_cores(tmp_path), memory_bytes(tmp_path)
    files = {f"sys/fs/cgroup/{name}": f"{value}\n" for name, value in files.items()}
    for name, text in (files | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert (available_cores(tmp_path), memory_bytes(tmp_path)) == ((1, 4096) if is_limited else unlimited)
