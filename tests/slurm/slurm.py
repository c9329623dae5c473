"""A real Slurm of two nodes. In its own namespaces it has only loopback, and ends with its first process."""

import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from katafleet.coordinator.on_ray.connection import loopback_environment
from tests.coordinator.clusters import descendants, wait_for
from tests.support import with_stand_in_device

NODES = ("n1", "n2")
PROGRAMS = ("slurmctld", "slurmd", "munged", "sbatch", "unshare", "nsenter", "ip", "ss")
_FREEZER = Path("/sys/fs/cgroup/freezer")
"""Slurm's default process tracker needs either this, or systemd to make it a version 2 cgroup."""

_CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={home}/munge.socket
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool-%n
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd-%n.pid
ProctrackType=proctrack/{tracker}
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
NodeName=n1 NodeHostname={host} NodeAddr=127.0.0.1 Port=17001 CPUs=1
NodeName=n2 NodeHostname={host} NodeAddr=127.0.0.1 Port=17002 CPUs=1
PartitionName=all Nodes=ALL Default=YES State=UP
"""
_DAEMONS = """
ip link set lo up
ip address add 127.0.0.2/8 dev lo  # with only 127.0.0.1, the C library resolves no address for Slurm
munged --foreground --force --socket munge.socket --key-file munge.key --pid-file munge.pid --seed-file munge.seed &
until [ -S munge.socket ]; do sleep 0.05; done
slurmctld -D &
slurmd -D -N n1 &
slurmd -D -N n2 &
read -r _
"""
_RAY = """#!{python}
import signal
signal.signal(signal.SIGUSR2, signal.SIG_IGN)
from ray._private import ray_constants, services
from ray.scripts.scripts import main
services.get_node_ip_address = lambda address=None: "127.0.0.1"
ray_constants.ENABLE_RAY_CLUSTER = True
main()
"""
"""Ray's own command, less its refusal to join a cluster that is held to loopback.

It ignores USR2, so that under any tracker the signal acts only on the task's own process, as under the default one.
"""
_AMDSMI = """
import enum
AmdSmiInitFlags = AmdSmiMemoryType = enum.Enum("Flags", "INIT_AMD_GPUS VRAM VIS_VRAM GTT")
class AmdSmiLibraryException(Exception): pass
def amdsmi_init(flags=None): pass
def amdsmi_shut_down(): pass
def amdsmi_get_processor_handles(): return [0]
def amdsmi_get_gpu_id(handle): return 0x74A1
"""
"""Enough of ROCm's package for Ray to take this for an AMD node."""


class Slurm:
    def __enter__(self):
        self._home = home = Path(tempfile.mkdtemp(prefix="kf-slurm-", dir="/tmp"))  # short enough for sockets
        for folder in ("state", "bin", *(f"spool-{node}" for node in NODES)):
            (home / folder).mkdir()
        self._cgroup = _FREEZER / home.name if os.access(_FREEZER, os.W_OK) else None
        if self._cgroup:
            self._cgroup.mkdir()
            (home / "freezer").symlink_to(self._cgroup)
            (home / "cgroup.conf").write_text(f"CgroupPlugin=cgroup/v1\nCgroupMountpoint={home}\n")
        host, tracker = socket.gethostname().partition(".")[0], "cgroup" if self._cgroup else "linuxproc"
        (home / "slurm.conf").write_text(_CONFIG.format(home=home, host=host, tracker=tracker))
        (home / "amdsmi.py").write_text(_AMDSMI)
        (home / "munge.key").write_bytes(secrets.token_bytes(128))
        (home / "munge.key").chmod(0o400)
        (home / "bin/ray").write_text(_RAY.format(python=sys.executable))
        (home / "bin/ray").chmod(0o755)
        path = os.pathsep.join([str(home / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]])
        self._environment = (
            with_stand_in_device() | loopback_environment() | {"SLURM_CONF": f"{home}/slurm.conf", "PATH": path}
        )
        self._environment["PYTHONPATH"] += f"{os.pathsep}{home}"
        with (home / "daemons.log").open("w") as log:
            self._holder = subprocess.Popen(
                ["unshare", "--net", "--pid", "--mount-proc", "--kill-child", "bash", "-c", _DAEMONS],
                cwd=home,
                env=self._environment,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
            )
        try:
            wait_for(lambda: (home / "slurmctld.pid").exists() or self._holder.poll() is not None, "Slurm", 60)
            self._first = descendants(self._holder.pid)[0].pid
            wait_for(lambda: self.run("sinfo", "-h", "-t", "idle", "-o", "%D", check=False) == "2", "its nodes", 60)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._holder.communicate()
        # Only this log says why Slurm did not launch a job. pytest shows it when the test has failed.
        print((self._home / "daemons.log").read_text(), file=sys.stderr)
        shutil.rmtree(self._home)
        if self._cgroup:
            for folder, _, _ in os.walk(self._cgroup, topdown=False):
                Path(folder).rmdir()

    def run(self, *command, check=True):
        inside = ["nsenter", "--target", str(self._first), "--net", "--pid", "--mount", *map(str, command)]
        done = subprocess.run(inside, env=self._environment, capture_output=True, text=True, timeout=120, check=False)
        assert not (check and done.returncode), done.stderr
        return done.stdout.strip()

    def exported(self, **variables):
        """The option of `sbatch` that passes on only the named variables, as a site with `--export=NONE` would."""
        names = ["HOME", "PATH", "PYTHONPATH", "SLURM_CONF", *loopback_environment()]
        names += [
            name for name in self._environment if name.startswith(("KATAFLEET_", "NUMBA_", "ORT_", "OMP_", "AWS_EC2_"))
        ]
        return "--export=" + ",".join([*names, *(f"{name}={value}" for name, value in variables.items())])

    def ports(self):
        """The TCP ports on which Ray's processes listen."""
        lines = self.run("ss", "--no-header", "--listening", "--tcp", "--numeric", "--processes").splitlines()
        return {int(line.split()[3].rpartition(":")[2]) for line in lines if not re.search('"(slurm|srun)', line)}

    def job(self, job_id):
        """The fields that `scontrol` shows."""
        words = self.run("scontrol", "show", "job", "--oneliner", job_id).split()
        return dict(word.partition("=")[::2] for word in words)

    def restart_early(self, job_id):
        """Cuts short the two minutes for which Slurm holds a requeued job."""
        # Not "now": a node takes a launch in the very second of the requeue for a revoked one, and fails the job.
        self.run("scontrol", "update", f"JobId={job_id}", "StartTime=now+2")

    def wait_until_ended(self, job_id):
        def ended():
            job = self.job(job_id)
            return job["JobState"] not in ("PENDING", "RUNNING", "COMPLETING") and job

        return wait_for(ended, f"the end of the Slurm job {job_id}")
