"""The log of retractions. Each is a rule that takes effect in one write, before any file is moved.

A rule applies to the commits of workers that did not know of it yet. A worker that knows of it discards the live games
that it matches. So no bad game slips through, however a commit and a retraction are timed.
"""

from collections.abc import Callable, Iterable, Sequence

from katafleet.common import clock
from katafleet.storage import keys
from katafleet.storage.base import Store
from katafleet.storage.documents import Count, Document, DocumentPart, Time
from katafleet.storage.log import Log
from katafleet.storage.records.origins import Origin, Selection, Stint


class Retracted(DocumentPart):
    """How much of a job's data is retracted. The amounts are negative for a rule that restores."""

    games: int = 0
    rows: int = 0
    net_rows: dict[str, int] = {}  # noqa: RUF012 (pydantic copies a default)
    """The rows by the tag of the net that they are filed under."""

    def plus(self, other: "Retracted") -> "Retracted":
        tags = self.net_rows.keys() | other.net_rows.keys()
        net_rows = {tag: self.net_rows.get(tag, 0) + other.net_rows.get(tag, 0) for tag in sorted(tags)}
        return Retracted(games=self.games + other.games, rows=self.rows + other.rows, net_rows=net_rows)


class Rule(DocumentPart):
    """One `data retract` or `data restore`, and how far it has been carried out."""

    number: Count
    """Above that of every earlier rule. The rule that stands for the retractions of format 1 has 0."""
    time: Time
    restores: bool = False
    selection: Selection = Selection()
    files: frozenset[str] = frozenset()
    """In rule 0, the keys of the retracted files. They take the place of the selection."""
    done_up_to: dict[int, dict[int, int]] = {}  # noqa: RUF012
    """By job and lane, the last commit whose files are moved and counted."""
    totals: dict[int, Retracted] = {}  # noqa: RUF012
    """By job, what the rule has changed in those commits."""
    is_settled: bool = False
    """True once it is carried out, and no commit that it applies to can still come."""

    def applies(self, job: str, time: float, origins: Iterable[Origin], seen: int, files: Iterable[str] = ()) -> bool:
        """True if the rule applies to games of a worker that knew of the rules up to number `seen`."""
        if not self.number:
            return not self.files.isdisjoint(files)
        return seen < self.number and self.selection.takes(job, time, origins)


class Retractions(Document):
    """All of a store's rules, oldest first. Each entry of the log repeats them, so only the last one is read."""

    rules: tuple[Rule, ...] = ()

    @property
    def number(self) -> int:
        return self.rules[-1].number if self.rules else 0

    def totals_of(self, job_id: int) -> Retracted:
        totals = Retracted()
        for rule in self.rules:
            if job_id in rule.totals:
                totals = totals.plus(rule.totals[job_id])
        return totals

    def is_settled_for(self, job: str) -> bool:
        return all(rule.is_settled or not rule.selection.takes_job(job) for rule in self.rules)

    def spoiled_by(self, stints: Sequence[Stint], job: str = "") -> int:
        """Returns the number of the rule that retracts a live game or a fork with these stints, or 0 if none does.

        `job` is that of the stints that name none.
        """
        now = clock.now()
        for rule in reversed(self.rules):
            if any(rule.applies(it.job or job, now, [it.origin], it.retractions_seen) for it in stints):
                return 0 if rule.restores else rule.number
        return 0


class RetractionLog:
    """Reads and writes a store's retractions. It remembers the last entry, so a poll is one request."""

    def __init__(self, store: Store) -> None:
        self._store, self._log = store, Log(store, Retractions, keys.retractions)
        self._last: tuple[int, Retractions] | None = None

    @property
    def known(self) -> Retractions:
        """The retractions as they were last read."""
        return self._last[1] if self._last else self.read()

    def read(self, *, thorough: bool = False) -> Retractions:
        """Returns the latest retractions. Unless it is `thorough`, a false "not found" may hide the newest."""
        if (last := self._last) and not (thorough or self._log.has(last[0] + 1)):
            return last[1]
        return self._at(self._log.end(last[0] if last else 0, thorough=True))

    def has_gone_back(self) -> bool:
        """True if the store no longer has the entry that was last read, as after a restore from a backup."""
        if self._last is None or not self._last[0]:
            return False
        return next(self._log.intact([self._last[0]]), None) != self._last[1]

    def add(self, selection: Selection, *, restores: bool, above: int) -> None:
        """Appends a rule. `above` is the highest number that a commit knows of, in case the log has lost entries."""

        def following(number: int) -> Retractions:
            last = self._at(number)
            rule = Rule(number=max(last.number, above) + 1, time=clock.now(), restores=restores, selection=selection)
            return Retractions(rules=(*last.rules, rule))

        self._update(following)

    def advance(self, old: Rule, new: Rule) -> None:
        """Records progress on a rule, unless another process has done so meanwhile."""

        def following(number: int) -> Retractions | None:
            rules = self._at(number).rules
            return Retractions(rules=tuple(new if it == old else it for it in rules)) if old in rules else None

        self._update(following)

    def _update(self, following: Callable[[int], Retractions | None]) -> None:
        self._log.update(following, self._last[0] if self._last else 0)
        self.read(thorough=True)

    def _at(self, number: int) -> Retractions:
        """Returns an entry or, if it is damaged, the one before. That has the same rules, less far carried out."""
        if (last := self._last) is None or last[0] < number:
            found = next(self._log.intact(range(number, 0, -1)), None)
            last = self._last = number, found or self._of_format_1()
        return last[1]

    def _of_format_1(self) -> Retractions:
        """Returns a rule for the files that are retracted with no log, as format 1 did it."""
        files = frozenset(keys.retracted_from(entry.key) for entry in self._store.list(keys.RETRACTED))
        return Retractions(rules=(Rule(number=0, time=0.0, files=files),) if files else ())
