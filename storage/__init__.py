"""The store: a folder or an S3 prefix that holds the training data and all the durable state of a fleet.

`docs/store.md` describes the layout and the protocol.
"""

from katafleet.storage.backends.opening import connect, is_fleet_store, open_store
from katafleet.storage.base import Entry, Store
from katafleet.storage.errors import DamagedObject, Fenced, NameTaken, StoreUnavailable
from katafleet.storage.jobs.reader import JobReader
from katafleet.storage.jobs.reconcile import reconcile
from katafleet.storage.jobs.registry import Jobs, open_job
from katafleet.storage.jobs.snapshot import JobSnapshot
from katafleet.storage.lanes.commits import Commit, DataFile, Holder, read_commit
from katafleet.storage.lanes.data_files import BatchShard
from katafleet.storage.lanes.forks import StoredPositions
from katafleet.storage.lanes.lane import Batch, Lane
from katafleet.storage.lanes.progress import LaneHead, Progress, ProgressReader
from katafleet.storage.lanes.recovery import count_commits, last_commit, release_if_abandoned, release_lane
from katafleet.storage.lanes.tickets import engine_seed, ticket_seed
from katafleet.storage.nets.announcements import (
    NetRef,
    announce_last_good,
    announce_net,
    bot_nets,
    current_net,
    earlier_nets,
    net_to_play,
    repair_announcement,
)
from katafleet.storage.nets.files import read_net_file, repair_net
from katafleet.storage.nets.programs import StoredPrograms
from katafleet.storage.nets.withdrawals import Withdrawal, withdraw_net, withdrawal_of
from katafleet.storage.records.job import Job, JobSpec, JobState, check_spec
from katafleet.storage.records.match_specs import BotNet, BrokenNet, GateSpec, MatchSpec, RateSpec
from katafleet.storage.records.results import BASELINE, CANDIDATE, GameResult, Tally, Verdict, verdict
from katafleet.storage.status import read_status, write_status

__all__ = [
    "BASELINE",
    "CANDIDATE",
    "Batch",
    "BatchShard",
    "BotNet",
    "BrokenNet",
    "Commit",
    "DamagedObject",
    "DataFile",
    "Entry",
    "Fenced",
    "GameResult",
    "GateSpec",
    "Holder",
    "Job",
    "JobReader",
    "JobSnapshot",
    "JobSpec",
    "JobState",
    "Jobs",
    "Lane",
    "LaneHead",
    "MatchSpec",
    "NameTaken",
    "NetRef",
    "Progress",
    "ProgressReader",
    "RateSpec",
    "Store",
    "StoreUnavailable",
    "StoredPositions",
    "StoredPrograms",
    "Tally",
    "Verdict",
    "Withdrawal",
    "announce_last_good",
    "announce_net",
    "bot_nets",
    "check_spec",
    "connect",
    "count_commits",
    "current_net",
    "earlier_nets",
    "engine_seed",
    "is_fleet_store",
    "last_commit",
    "net_to_play",
    "open_job",
    "open_store",
    "read_commit",
    "read_net_file",
    "read_status",
    "reconcile",
    "release_if_abandoned",
    "release_lane",
    "repair_announcement",
    "repair_net",
    "ticket_seed",
    "verdict",
    "withdraw_net",
    "withdrawal_of",
    "write_status",
]
