"""The store: a folder or an S3 prefix that holds the training data and all the durable state of a fleet.

`docs/store.md` describes the layout and the protocol.
"""

from katafleet.storage.base import Entry, Store
from katafleet.storage.commits import Commit, DataFile, Holder, read_commit
from katafleet.storage.data_files import BatchShard
from katafleet.storage.errors import DamagedObject, Fenced, NameTaken, StoreUnavailable
from katafleet.storage.forks import StoredPositions
from katafleet.storage.job_record import Job, JobSpec, check_spec
from katafleet.storage.jobs import Jobs
from katafleet.storage.lanes import Batch, Lane
from katafleet.storage.match_specs import BotNet, BrokenNet, GateSpec, MatchSpec, RateSpec
from katafleet.storage.matches import bot_nets, net_to_play, submit_match
from katafleet.storage.nets import (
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
from katafleet.storage.opening import connect, is_fleet_store, open_job, open_store
from katafleet.storage.progress import LaneHead, Progress, ProgressReader
from katafleet.storage.recovery import count_commits, finish_job, last_commit, release_if_abandoned, release_lane
from katafleet.storage.results import BASELINE, CANDIDATE, GameResult, Tally, Verdict, verdict
from katafleet.storage.status import read_status, write_status
from katafleet.storage.summaries import JobState, JobSummary
from katafleet.storage.tickets import engine_seed, ticket_seed
from katafleet.storage.totals import JobSummaries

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
    "JobSpec",
    "JobState",
    "JobSummaries",
    "JobSummary",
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
    "announced_net",
    "bot_nets",
    "check_spec",
    "connect",
    "count_commits",
    "current_net",
    "earlier_nets",
    "engine_seed",
    "finish_job",
    "is_fleet_store",
    "last_commit",
    "net_to_play",
    "open_job",
    "open_store",
    "read_commit",
    "read_net_file",
    "read_status",
    "release_if_abandoned",
    "release_lane",
    "repair_announcement",
    "repair_net",
    "submit_match",
    "ticket_seed",
    "verdict",
    "withdraw_net",
    "withdrawal_of",
    "write_status",
]
