"""The store: a folder or an S3 prefix that holds the training data and all the durable state of a fleet.

`docs/store.md` describes the layout and the protocol.
"""

from storage.base import Entry, Store
from storage.commits import Commit, DataFile, Holder, read_commit
from storage.errors import DamagedObject, Fenced, NameTaken, StoreUnavailable
from storage.forks import StoredPositions
from storage.jobs import Job, Jobs, JobSpec, check_spec
from storage.lanes import Batch, Lane
from storage.nets import (
    NetRef,
    StoredPrograms,
    Withdrawal,
    announce_last_good,
    announce_net,
    announced_net,
    current_net,
    earlier_nets,
    read_net_file,
    repair_announcement,
    repair_net,
    withdraw_net,
    withdrawal_of,
)
from storage.opening import connect, is_fleet_store, open_job, open_store
from storage.progress import LaneHead, Progress, ProgressReader
from storage.recovery import count_commits, finish_job, last_commit, release_if_abandoned, release_lane
from storage.status import read_status, write_status
from storage.summaries import JobState, JobSummary
from storage.tickets import engine_seed, ticket_seed
from storage.totals import JobSummaries

__all__ = [
    "Batch",
    "Commit",
    "DamagedObject",
    "DataFile",
    "Entry",
    "Fenced",
    "Holder",
    "Job",
    "JobSpec",
    "JobState",
    "JobSummaries",
    "JobSummary",
    "Jobs",
    "Lane",
    "LaneHead",
    "NameTaken",
    "NetRef",
    "Progress",
    "ProgressReader",
    "Store",
    "StoreUnavailable",
    "StoredPositions",
    "StoredPrograms",
    "Withdrawal",
    "announce_last_good",
    "announce_net",
    "announced_net",
    "check_spec",
    "connect",
    "count_commits",
    "current_net",
    "earlier_nets",
    "engine_seed",
    "finish_job",
    "is_fleet_store",
    "last_commit",
    "open_job",
    "open_store",
    "read_commit",
    "read_net_file",
    "read_status",
    "release_if_abandoned",
    "release_lane",
    "repair_announcement",
    "repair_net",
    "ticket_seed",
    "withdraw_net",
    "withdrawal_of",
    "write_status",
]
