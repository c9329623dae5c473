"""The unit of the data index: games that were committed together, with their files and origins."""

from collections.abc import Callable, Iterator, Sequence

from katafleet.storage import keys
from katafleet.storage.documents import Count, DocumentPart, Time
from katafleet.storage.lanes.commits import Commit, DataFile
from katafleet.storage.lanes.game_sums import GameSums
from katafleet.storage.lanes.retractions import Rule
from katafleet.storage.records.job import Job
from katafleet.storage.records.origins import Origin, Selection


class Shard(DocumentPart):
    """A file of game records and its file of rows. A config file counts as a shard with no games."""

    job_id: Count
    job: str
    lane: Count
    commit: Count
    time: Time
    records: DataFile
    rows: DataFile | None = None
    config: str = ""
    """The hash in the name of the config file that the games were played under. Empty in a match."""
    origins: tuple[Origin, ...] = ()
    """In selfplay, every net and device that searched the games. The last one finished them."""
    backend: str = ""
    precision: str = ""
    sums: GameSums | None = None
    """The games' statistics. Some commits of format 1 have none."""
    retractions_seen: Count = 0

    @property
    def files(self) -> tuple[DataFile, ...]:
        return (self.records, self.rows) if self.rows else (self.records,)

    @property
    def games(self) -> int:
        return self.records.games

    @property
    def row_count(self) -> int:
        return self.rows.rows if self.rows else 0

    @property
    def is_selfplay(self) -> bool:
        return bool(self.origins)

    def staged_key(self, file: DataFile) -> str:
        return file.staged_key(self.job_id, self.lane, self.commit)

    def keys_of(self, file: DataFile) -> tuple[str, str, str]:
        """Returns the keys where one of its files may be: published, staged or retracted."""
        return file.key, self.staged_key(file), keys.retracted(file.key)

    def is_in(self, selection: Selection) -> bool:
        """True if the selection takes the shard's games. Those of a match have no origin to select them by."""
        if self.is_selfplay:
            return selection.takes(self.job, self.time, self.origins)
        return bool(self.games) and selection.takes_time(self.time) and not selection.names_an_origin

    def falls_under(self, rule: Rule) -> bool:
        files = (file.key for file in self.files)
        return self.is_selfplay and rule.applies(self.job, self.time, self.origins, self.retractions_seen, files)

    def is_retracted_by(self, rules: Sequence[Rule]) -> bool:
        """True if the last of the rules that applies to the shard is a retraction."""
        return next((not rule.restores for rule in reversed(rules) if self.falls_under(rule)), False)


def shards_of(
    job: Job, commit: Commit, hash_of: Callable[[str], str], first_config: Callable[[], str]
) -> Iterator[Shard]:
    """Yields a commit's shards.

    A commit of format 1 has no origins, and may name no config. `hash_of` then gives the hash of the net with a name,
    and `first_config` the hash of the job's first config.
    """
    records = iter(commit.shards)
    for file, after in zip(commit.files, (*commit.files[1:], None), strict=False):
        if file.rows:
            continue
        fields: dict[str, object] = {}
        if file.games and not job.spec.match:
            record = next(records, None)
            finisher = {"node": commit.node, "gpu": commit.gpu, "device": commit.device}
            fields = {
                "rows": after if after and after.rows else None,
                "config": record.config if record else first_config(),
                "origins": (record and record.origins)
                or (Origin(net=file.net, net_sha256=hash_of(file.net), **finisher),),
                "sums": record and record.sums,
                "backend": commit.backend,
                "precision": commit.precision,
                "retractions_seen": commit.retractions_seen,
            }
        place = {"job_id": job.id, "job": job.name, "lane": commit.lane, "commit": commit.number, "time": commit.time}
        yield Shard.model_validate(place | fields | {"records": file})
