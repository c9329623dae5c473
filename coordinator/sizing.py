"""Calculates what a fleet needs, for `katafleet sizing`. It measures nothing."""

import math

from katafleet.configs import Config
from katafleet.configs.config import MOVES_PER_POINT
from katafleet.nn.machine.diagnosis import CORES_PER_GPU, GIB_PER_GPU
from katafleet.storage.backends.s3 import SENTINEL_SECONDS
from katafleet.worker.engine.plan import MIN_GPU_GAMES
from katafleet.worker.games import max_search_visits, targets
from katafleet.worker.lane.committer import SURVEY_SECONDS_PER_LANE
from katafleet.worker.search.memory import bytes_per_cache_entry, bytes_per_game

ROOT_MOVES = 30
ROW_BYTES = 900
SGF_BYTES_PER_MOVE = 45
NET_BYTES = 100e6
JOURNAL_ENTRY_BYTES = 9
REQUESTS_PER_COMMIT = {"PutObject": 6, "CopyObject": 2, "ListObjectsV2": 3, "DeleteObject": 4, "GetObject": 11}
GETS_PER_RETRACTION_CHECK = 3
"""Before each commit, a worker looks thoroughly for new retractions. A survey looks with one request."""
GETS_PER_POLL = 2
LANES_PER_LISTING = 1000
DAY = 86_400


def needs(config: Config, gpus: int, evals_per_s: float) -> dict[str, float]:
    play, fleet = config.play, config.fleet
    in_flight = config.engine.games_in_flight or MIN_GPU_GAMES
    moves = MOVES_PER_POINT * sum(x * y * chance for (x, y), chance in config.setup.board_chances.items())
    full_share = 1 - play.cheap_search_prob
    visits = full_share * config.search.full_visits + play.cheap_search_prob * play.cheap_search_visits
    games_per_s = gpus * evals_per_s / (moves * visits)
    commits_per_s = gpus / fleet.commit_seconds
    turn_bytes = JOURNAL_ENTRY_BYTES + targets.SUMMARY.itemsize + ROOT_MOVES * targets.BYTES_PER_ROOT_MOVE
    snapshot_bytes = in_flight * moves / 2 * turn_bytes
    search_bytes = in_flight * bytes_per_game(max_search_visits(config), config.frame)
    cache_bytes = 2**config.evaluator.nn_cache_size_power_of_two * bytes_per_cache_entry(config.frame)
    surveys_per_s = gpus / max(fleet.store_poll_seconds, SURVEY_SECONDS_PER_LANE * (gpus - 16))
    listings_per_s = (surveys_per_s + 1 / fleet.store_poll_seconds) * math.ceil(gpus / LANES_PER_LISTING)
    gets_of_polls_per_s = gpus * (GETS_PER_POLL / fleet.store_poll_seconds + 1 / SENTINEL_SECONDS) + 2 * surveys_per_s
    each = REQUESTS_PER_COMMIT
    return {
        "Cores": gpus * CORES_PER_GPU,
        "Host memory, GiB": gpus * GIB_PER_GPU,
        "of which searches and caches at their fullest, GiB": gpus * (search_bytes + cache_bytes) / 2**30,
        "Games a day, thousands": games_per_s * DAY / 1e3,
        "Rows a day, millions": games_per_s * moves * full_share * DAY / 1e6,
        "Data a day, GB": games_per_s * moves * (full_share * ROW_BYTES + SGF_BYTES_PER_MOVE) * DAY / 1e9,
        "Training files a day, thousands": min(commits_per_s, games_per_s) * DAY / 1e3,
        "Saved games in the store, GB": gpus * snapshot_bytes / 1e9,
        "Their upload, MB/s": commits_per_s * snapshot_bytes / 1e6,
        "Old copies that a versioned bucket keeps, GB a day": commits_per_s * snapshot_bytes * DAY / 1e9,
        "Download for each new net, GB": gpus * NET_BYTES / 1e9,
        "PUT and COPY a second": commits_per_s * (each["PutObject"] + each["CopyObject"]),
        "DELETE a second": commits_per_s * each["DeleteObject"],
        "LIST a second": commits_per_s * each["ListObjectsV2"] + listings_per_s,
        "GET a second": commits_per_s * (each["GetObject"] + GETS_PER_RETRACTION_CHECK) + gets_of_polls_per_s,
    }


def table(columns: dict[str, dict[str, float]]) -> str:
    def cell(value: float) -> str:
        return f"{value:,}" if isinstance(value, int) else f"{float(f'{value:.2g}'):,.10g}"

    labels = next(iter(columns.values()))
    rows = [["GPUs", *columns], ["---"] * (1 + len(columns))]
    rows += [[label, *(cell(column[label]) for column in columns.values())] for label in labels]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
