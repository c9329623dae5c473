"""The job record, and the checks of a job's spec."""

import re
from typing import Literal

from katafleet.common.errors import InputError
from katafleet.storage import keys
from katafleet.storage.documents import Count, Document, DocumentPart, Sha256, Time
from katafleet.storage.records.match_specs import BotNet, BrokenNet, GateSpec, MatchSpec, Purpose, RateSpec

MAX_NAME_LENGTH = 100
MAX_CONFIG_LENGTH = 1 << 20
MAX_AMOUNT = 10**15
TRAINER_SOURCE = "trainer://"
"""The model source of a job whose nets come from `katafleet train`, through the store."""

JobState = Literal["active", "paused", "draining", "drained", "finished", "cancelled"]
"""A `draining` job finishes its live games and starts no more. It is then `drained`, which acts like `paused`."""


class JobSpec(DocumentPart):
    """What the user asked for."""

    name: str | None = None
    """The job's name. None for a job of `run` with no `--name`, whose data goes to the store's root."""
    config_text: str
    model: str | None = None
    """Where nets come from, without any signature. None for a random net."""
    fixed_net: BotNet | None = None
    """The net that was fetched from `model` when that was given as a signed URL, which the store must not hold."""
    priority: int = 0
    """Jobs with a higher priority get devices first."""
    has_own_priority: bool = False
    """True if a gate or rating match was given a priority by `job set`. Until then it has its parent's."""
    max_gpus: int | None = None
    games: int | None = None
    rows: int | None = None
    rows_per_net: int | None = None
    seed: int | None = None
    match: MatchSpec | None = None
    """The match to play, or None for selfplay."""
    gate: GateSpec | None = None
    rate: RateSpec | None = None
    positions: Sha256 | None = None
    """The hash of the job's stored start positions. If None, each worker reads the config's folders itself."""
    named_run: bool = False
    """True if `run` plays the job although it has a name: it is of `run --name`, or a child of a run's job."""

    @property
    def has_trainer(self) -> bool:
        return self.model == TRAINER_SOURCE

    @property
    def anchor(self) -> BotNet | None:
        return self.rate.anchor if self.rate else None

    @property
    def parent(self) -> int | None:
        return self.match.parent if self.match else None

    @property
    def purpose(self) -> Purpose | None:
        """What a match is played for. None for selfplay."""
        return self.match.purpose if self.match else None

    @property
    def required_share(self) -> float | None:
        """The share of the points that a gate's candidate needs. None unless the job is a gate."""
        return self.match.required_share if self.match else None


class ConfigRevision(DocumentPart):
    """Earlier settings of a job, kept so that the games that began under them can finish under them."""

    config_text: str
    had_model: bool


class Numbering(DocumentPart):
    """The range of tickets that lanes claim, in a job whose number of games has been changed."""

    first: Count
    end_above_games: Count
    """The range ends at the job's number of games plus this offset."""


class Allowance(DocumentPart):
    """The further rows that a net may make, because a candidate to replace it did not pass its gate."""

    gate: Count
    """The id of that gate. Earlier gates have had their effect."""
    net_tag: str
    above_rows: Count
    """The net's row cap is this number plus the job's `rows_per_net`."""


class Job(Document):
    """One revision of a job's record."""

    id: Count
    """The job's number in its store, from 1."""
    revision: Count
    uid: str
    """A random id that distinguishes this job from one with the same `id` in another store."""
    spec: JobSpec
    seed: int
    """The spec's seed. If it has none, a random one for what all workers must agree on, such as a random net."""
    state: JobState
    created: Time
    changed: Time
    broken_net: BrokenNet | None = None
    """The net that caused a match to be cancelled. None if it was not cancelled, or if a user cancelled it."""
    earlier: tuple[ConfigRevision, ...] = ()
    """The earlier config revisions, indexed by their numbers. The spec's own config has the next number."""
    numbering: Numbering | None = None
    needs_count: bool = False
    """True from when `spec.games` is lowered until the started games are counted. Nothing plays meanwhile."""
    replaced_games: Count = 0
    """How many games a job with `--games` plays beyond that number, in place of retracted ones."""
    undated_folder: bool = False
    """True if the job's folder is named by `keys.undated`. Jobs of format 1 keep the folders that they have."""
    allowance: Allowance | None = None
    commanded: JobSpec | None = None
    """The spec that `run` was last given, if `job set` has changed the job since.

    It is kept so that repeating the same command does not undo the change.
    """

    @property
    def config_revision(self) -> int:
        """The number of the config revision that new games use."""
        return len(self.earlier)

    def config_text_of(self, config_revision: int) -> str:
        is_latest = config_revision == self.config_revision
        return self.spec.config_text if is_latest else self.earlier[config_revision].config_text

    @property
    def games_to_play(self) -> int | None:
        """The number of games that the job's commits hold in the end, or None if it does not end by games."""
        return self.spec.games and self.spec.games + self.replaced_games

    @property
    def tickets(self) -> range | None:
        """The range of tickets that lanes claim.

        None if the job has never had a limit on games, in which case each lane numbers its own.
        """
        if numbering := self.numbering:
            return range(numbering.first, numbering.end_above_games + (self.games_to_play or MAX_AMOUNT))
        return range(self.games_to_play) if self.games_to_play else None

    @property
    def is_run(self) -> bool:
        """True if the job belongs to `run` rather than to `serve`."""
        return self.spec.name is None or self.spec.named_run

    @property
    def is_playable(self) -> bool:
        return self.state in ("active", "draining") and not self.needs_count

    @property
    def is_over(self) -> bool:
        return self.state in ("finished", "cancelled")

    @property
    def name(self) -> str:
        return f"run-{self.id}" if self.spec.name is None else self.spec.name

    @property
    def folder(self) -> str:
        """The prefix of the keys of the job's data files."""
        name, match = self.spec.name, self.spec.match
        if name is None:
            return keys.folder_for(match.folder) if match and match.folder is not None else ""
        if match:
            return keys.match_folder(name, is_child=match.parent is not None)
        return keys.undated(keys.folder_for(name)) if self.undated_folder else keys.folder_for(name)

    @property
    def parent_name(self) -> str:
        return "" if self.spec.parent is None else self.name.rpartition("/")[0]

    @property
    def min_games(self) -> int:
        """The minimum number of games that the job must have played, by its record alone. A gate may end early."""
        return 0 if self.state != "finished" else 1 if self.spec.purpose == "gate" else self.games_to_play or 0


def check_spec(spec: JobSpec) -> None:
    """Raises `InputError` if the spec has an invalid name, amount or combination of options."""
    if spec.match:
        _check_match(spec, spec.match)
    if spec.name is not None and spec.parent is None:
        if not (0 < len(spec.name) <= MAX_NAME_LENGTH and spec.name.isprintable() and spec.name == spec.name.strip()):
            raise InputError(f"a job's name needs 1 to {MAX_NAME_LENGTH} printable characters, with no space at an end")
        if re.fullmatch(r"run-\d+", spec.name.casefold()):
            raise InputError(f"names such as {spec.name!r} are kept for the jobs of `katafleet run`: choose another")
    amounts = {"--games": spec.games, "--rows": spec.rows, "--rows-per-net": spec.rows_per_net, "--gpus": spec.max_gpus}
    for flag, amount in amounts.items():
        if amount is not None and not 1 <= amount <= MAX_AMOUNT:
            raise InputError(f"{flag} is {amount}: give a number from 1 to {MAX_AMOUNT:,}, or leave it out")
    if spec.games is not None and spec.rows is not None:
        raise InputError("a job ends by --games or by --rows: give only one")
    for flag, part in (("--gate", spec.gate), ("--rate", spec.rate)):
        if part and spec.model is None:
            raise InputError(
                f"{flag} plays new nets against earlier ones, so it needs a --model to take them from. "
                f"For those of `katafleet train`, that is {TRAINER_SOURCE}"
            )
    config_texts = [part.config_text for part in (spec, spec.gate, spec.rate) if part]
    if max(map(len, config_texts)) > MAX_CONFIG_LENGTH:
        raise InputError(f"the job's config is over {MAX_CONFIG_LENGTH >> 20} MiB")
    net_names = [net.name for net in spec.match.nets] if spec.match else []
    for text in (*config_texts, *net_names, spec.model or ""):
        if re.search(r"[\ud800-\udfff]", text):
            raise InputError("a path in the job's config or model source is not UTF-8: rename it")


def _check_match(spec: JobSpec, match: MatchSpec) -> None:
    for_selfplay = {"--model": spec.model, "--rows": spec.rows, "--rows-per-net": spec.rows_per_net}
    for flag, value in (for_selfplay | {"--gate": spec.gate, "--rate": spec.rate}).items():
        if value is not None:
            raise InputError(f"{flag} is for selfplay, and this job is a match: leave it out")
    is_gate = match.purpose == "gate"
    if is_gate != (match.required_share is not None) or (is_gate and (len(match.nets) != 2 or spec.games is None)):
        raise ValueError("a gate needs two nets, a number of games and a required share, which no other match has")
    if (match.parent if spec.name is None else match.folder) is not None:
        raise ValueError("a child needs a name, and a match with a name has a folder of its own")
