"""The state of a selfplay game that is saved across restarts. Each change goes to the journal as it is made."""

import struct
from enum import IntEnum
from typing import Annotated, NamedTuple, Self

from pydantic import Field

from katafleet.storage.records.origins import Origin, Stint
from katafleet.worker.games import targets
from katafleet.worker.games.journal import Journaled, read_entries, read_seed
from katafleet.worker.games.komi import KomiEval
from katafleet.worker.games.line import Line, Replay, Stored
from katafleet.worker.games.setup import Kind
from katafleet.worker.go import NO_MOVE, PASS, AreaModes, Position
from katafleet.worker.search.requests import Stakes

_TrainingWeight = Annotated[float, Field(gt=0, le=5)]


class Fork(Stored):
    """A position from an earlier game, for another to start from."""

    line: Line
    from_seki: bool
    from_hint: bool = False
    """True if the line's last move is a hint that the earlier game did not play."""
    training_weight: _TrainingWeight = 1.0
    stints: tuple[Stint, ...] = ()
    """Those of the earlier game, so that the fork is retracted with it. Format 1 has none."""


class Start(Stored):
    """A game's state at its first searched turn, when the opening is over."""

    line: Line
    kind: Kind
    extra_black_stones: int = Field(ge=0, le=18)
    draw_equivalent_wins_for_white: float = Field(ge=0, le=1)
    no_result_utility_for_white: float = Field(ge=-1, le=1)
    white_playout_advantage: float = Field(ge=-8, le=8)
    stops_when_pass_alive: bool
    pass_alive_under_suicide_rules: bool
    """This and the next field are the first net's area modes. They hold to the end, whichever net plays."""
    exclude_territory_adjacent_to_atari: bool = False
    hint_move: Annotated[int, Field(ge=NO_MOVE, le=PASS)] = NO_MOVE
    training_weight: _TrainingWeight = 1.0

    @property
    def stakes(self) -> Stakes:
        return Stakes(
            self.draw_equivalent_wins_for_white, self.no_result_utility_for_white, self.white_playout_advantage
        )

    @property
    def area_modes(self) -> AreaModes:
        return AreaModes(self.pass_alive_under_suicide_rules, self.exclude_territory_adjacent_to_atari)

    def position(self) -> Position:
        return self.line.last_position(self.area_modes)


class NetUse(NamedTuple):
    """A net that played in a game, and the number of its first search."""

    name: str
    first_search: int


class Reanalysis(NamedTuple):
    """The full search of a cheap turn, made after the game."""

    search: bytes
    net: int
    """The index in `GameRecord.nets` of the net that made the search."""


class Place(NamedTuple):
    """The position of a search: after `turn` searched moves of the game, followed by the side moves `then`."""

    turn: int
    then: tuple[int, ...] = ()


class _Tag(IntEnum):
    """The kinds of journal entry, in the order in which they come. `NET` and `STINT` come anywhere after `START`."""

    CONFIG_REVISION = 9
    FORK = 1
    START = 2
    NET = 3
    STINT = 10
    TURN = 4
    END = 5
    REANALYSIS = 8
    SIDE = 6
    KOMI_EVAL = 7


_KOMI_EVAL = struct.Struct("<Iddd")  # the search whose lead is wanted, komi, lead, win minus loss
_NUMBER = struct.Struct("<I")
_AT_LIMIT = {b"\0": False, b"\1": True}


class GameRecord(Journaled):
    """The record of a game so far. Searches are numbered in order: first its turns, then its side positions."""

    def __init__(self, seed: int, config_revision: int = 0) -> None:
        super().__init__(seed)
        self.config_revision = config_revision
        """The revision of the job's config that the game began under."""
        self.fork: Fork | None = None
        self.nets: list[NetUse] = []
        self.stints: list[Stint] = []
        """Every net and device that has searched the game, in order. A save of format 1 has only its nets' names."""
        self.moves: list[int] = []
        """The searched moves."""
        self.searches: list[bytes] = []
        """Each search's result, packed by `targets.pack`."""
        self.reanalyses: dict[int, Reanalysis] = {}
        """The reanalyses by turn. In rows and SGF records, each replaces that turn's original search."""
        self.sides: list[Place] = []
        """The side positions, searched or waiting."""
        self.hit_move_limit: bool | None = None
        """Whether the game ended at the move limit. None until it ends."""
        self.komi_evals: dict[int, dict[float, KomiEval]] = {}
        """The evaluations made so far for lead estimates, by search number and then by komi."""
        self._start: Start | None = None

    @classmethod
    def read(cls, saved: bytes) -> Self:
        record = super().read(saved)
        if record.started and not record.nets:
            raise ValueError("it names no net")
        return record

    @property
    def started(self) -> bool:
        return self._start is not None

    @property
    def start(self) -> Start:
        assert self._start is not None
        return self._start

    @property
    def places(self) -> int:
        """The number of positions that have been searched or are waiting to be."""
        return len(self.moves) + len(self.sides)

    @property
    def origins(self) -> tuple[Origin, ...]:
        """Each origin of its stints once, in the order in which they last searched."""
        return tuple(dict.fromkeys(stint.origin for stint in reversed(self.stints)))[::-1]

    @property
    def all_stints(self) -> list[Stint]:
        """Its own stints, after those of the game that it was forked from."""
        return [*(self.fork.stints if self.fork else ()), *self.stints]

    def place(self, search: int) -> Place:
        return Place(search) if search < len(self.moves) else self.sides[search - len(self.moves)]

    def replay(self) -> Replay:
        return Replay(self.start.position(), self.moves)

    def final_search(self, search: int) -> bytes:
        """The packed search that the rows use: the reanalysis if there is one, and otherwise the original."""
        return self.reanalyses[search].search if search in self.reanalyses else self.searches[search]

    def win_losses_before(self, turn: int, count: int) -> list[float]:
        """White's win minus loss on up to `count` turns before `turn`, from the original searches."""
        return [targets.white_win_loss(search) for search in self.searches[max(0, turn - count) : turn]]

    def add_fork(self, fork: Fork) -> None:
        self._add(*self._revision_entries(), (_Tag.FORK, fork.model_dump_json().encode()))

    def add_start(self, start: Start, stint: Stint) -> None:
        entry = _Tag.START, start.model_dump_json().encode()
        self._add(*self._revision_entries(), entry, _stint_entry(stint), _net_entry(stint.origin.net))

    def add_stint(self, stint: Stint) -> None:
        """Record who searches from now on, if that is someone else."""
        last, origin = self.stints[-1].origin, stint.origin
        is_same_net = last.net == origin.net and last.net_sha256 in ("", origin.net_sha256)
        if stint != self.stints[-1]:
            self._add(_stint_entry(stint), *(() if is_same_net else (_net_entry(origin.net),)))

    def add_turn(self, search: bytes) -> None:
        self._add((_Tag.TURN, search))

    def add_end(self, *, hit_move_limit: bool) -> None:
        self._add((_Tag.END, bytes([hit_move_limit])))

    def add_reanalysis(self, turn: int, search: bytes) -> None:
        self._add((_Tag.REANALYSIS, _NUMBER.pack(turn) + search))

    def add_side(self, search: bytes) -> None:
        self._add((_Tag.SIDE, search))

    def add_komi_eval(self, search: int, komi: float, komi_eval: KomiEval) -> None:
        self._add((_Tag.KOMI_EVAL, _KOMI_EVAL.pack(search, komi, *komi_eval)))

    def _revision_entries(self) -> list[tuple[int, bytes]]:
        """The config revision entry, if one must precede the fork or start that is being added.

        It is not written earlier, since a game with no entries is not saved and can still start under another revision.
        """
        return (
            [(_Tag.CONFIG_REVISION, _NUMBER.pack(self.config_revision))]
            if self.config_revision and self.fork is None
            else []
        )

    def _apply(self, tag: int, payload: bytes) -> None:
        playing = bool(self.nets) and self.hit_move_limit is None
        sides_wait = self.hit_move_limit is not None and len(self.searches) < self.places
        if tag == _Tag.TURN and playing:
            move, side_move = self._take_search(payload)
            if side_move != NO_MOVE:
                self.sides.append(Place(len(self.moves), (side_move,)))
            self.moves.append(move)
        elif tag == _Tag.SIDE and sides_wait:
            turn, then = self.place(len(self.searches))
            reply, side_move = self._take_search(payload)
            if side_move != NO_MOVE:
                self.sides.append(Place(turn, (*then, reply, side_move)))
        elif tag == _Tag.REANALYSIS and self.hit_move_limit is not None:
            search = _checked(payload[_NUMBER.size :])
            (turn,) = _NUMBER.unpack_from(payload)
            if turn >= len(self.moves) or turn in self.reanalyses:
                raise ValueError(f"turn {turn} cannot be searched again")
            self.reanalyses[turn] = Reanalysis(search, len(self.nets) - 1)
        elif tag == _Tag.KOMI_EVAL and self.hit_move_limit is not None and len(payload) == _KOMI_EVAL.size:
            search, komi, *komi_eval = _KOMI_EVAL.unpack(payload)
            self.komi_evals.setdefault(search, {})[komi] = KomiEval(*komi_eval)
        elif tag == _Tag.END and playing and payload in _AT_LIMIT:
            self.hit_move_limit = _AT_LIMIT[payload]
        elif tag == _Tag.NET and self.started:
            self.nets.append(NetUse(payload.decode(errors="surrogatepass"), len(self.searches)))
            _note_net(self.stints, self.nets[-1].name)
        elif tag == _Tag.STINT and self.started:
            self.stints.append(Stint.model_validate_json(payload))
        elif tag == _Tag.START and not self.started:
            self._start = Start.model_validate_json(payload)
        elif tag == _Tag.FORK and not self.started and self.fork is None:
            self.fork = Fork.model_validate_json(payload)
        elif tag == _Tag.CONFIG_REVISION and self.save() is None and len(payload) == _NUMBER.size:
            (self.config_revision,) = _NUMBER.unpack(payload)
        else:
            raise ValueError(f"an entry with tag {tag} is unknown, malformed or out of place")

    def _take_search(self, payload: bytes) -> tuple[int, int]:
        self.searches.append(_checked(payload))
        return targets.move_and_side_move(payload)


def config_revision_of(saved: bytes) -> int:
    """Return a saved game's config revision, reading only its first entry. Raises `BadSave`."""
    read_seed(saved)
    tag, payload = next(read_entries(saved))
    return int.from_bytes(payload, "little") if tag == _Tag.CONFIG_REVISION else 0


def stints_of(saved: bytes) -> list[Stint]:
    """Return the stints of a saved game and of the game that it was forked from. Raises `BadSave` or `ValueError`."""
    read_seed(saved)
    stints: list[Stint] = []
    for tag, payload in read_entries(saved):
        if tag == _Tag.FORK:
            stints += Fork.model_validate_json(payload).stints
        elif tag == _Tag.STINT:
            stints.append(Stint.model_validate_json(payload))
        elif tag == _Tag.NET:
            _note_net(stints, payload.decode(errors="surrogatepass"))
    return stints


def _note_net(stints: list[Stint], name: str) -> None:
    """Add a stint for a net that has none, as in a save of format 1."""
    if not stints or stints[-1].origin.net != name:
        stints.append(Stint(origin=Origin(net=name)))


def _stint_entry(stint: Stint) -> tuple[int, bytes]:
    return _Tag.STINT, stint.model_dump_json(exclude_defaults=True).encode()


def _checked(search: bytes) -> bytes:
    table_bytes = len(search) - targets.SUMMARY.itemsize
    if table_bytes < 0 or table_bytes % targets.BYTES_PER_ROOT_MOVE:
        raise ValueError("a search has the wrong length")
    return search


def _net_entry(name: str) -> tuple[int, bytes]:
    return _Tag.NET, name.encode(errors="surrogatepass")  # a file's name need not be valid Unicode
