"""Bounds a worker's commits and its spool, so that a stop has time to save the finished games.

Sizes are counted in rows, and each game counts as one more for its SGF record.
"""

from katafleet.configs import Config

MAX_COMMIT_BYTES = 96 << 20
"""The most that a commit holds before compression. One core checks and compresses it in about three seconds."""
MIN_COMMIT_BYTES = 6 << 20
"""The bound never falls below this. A smaller commit's time is mostly the store's latency and the saved games."""
COMMIT_SECONDS = 4.0
"""The time in which a commit should be packed and stored. A stop takes two or three commits."""
COMMITS_IN_SPOOL = 2


class Backlog:
    """Decides how large a commit may be, and when play must wait for the commits."""

    def __init__(self, config: Config) -> None:
        row_bytes = 20 * config.output.data_board_len**2 + 500
        self._spool_size = config.fleet.spool_megabytes * 2**20 / row_bytes
        self._min_commit, self._max_commit = MIN_COMMIT_BYTES // row_bytes, MAX_COMMIT_BYTES // row_bytes
        self.commit_size = self._max_commit
        """The size at which a commit is due, and beyond which it takes no more games."""

    def note_commit(self, size: int, seconds: float) -> None:
        """Adapts the bound to the speed at which a commit was packed and stored."""
        if size >= self._min_commit and seconds > 0:
            self.commit_size = max(self._min_commit, min(int(size * COMMIT_SECONDS / seconds), self._max_commit))

    def is_full(self, size: int, *, store_is_failing: bool) -> bool:
        """Whether play must wait. In an outage no stop could save anything, so play may then fill the whole spool."""
        return size >= self._spool_size or (size >= COMMITS_IN_SPOOL * self.commit_size and not store_is_failing)
