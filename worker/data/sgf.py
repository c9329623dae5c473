"""Writes a finished game as one line of SGF, with the comments that KataGo writes."""

import re
from collections.abc import Iterator, Sequence

from katafleet.configs import Config
from katafleet.configs.config import one_line
from katafleet.worker.games import FinishedGame, FinishedMatchGame
from katafleet.worker.games.line import Line
from katafleet.worker.games.record import Start
from katafleet.worker.games.setup import Kind
from katafleet.worker.go import BLACK, PASS, WHITE, to_sgf

_KIND_NAMES = {
    Kind.NORMAL: "normal",
    Kind.CLEANUP: "cleanuptraining",
    Kind.FORK: "fork",
    Kind.HANDICAP: "handicap",
    Kind.SGF: "sgfpos",
    Kind.HINT: "hintpos",
    Kind.HINT_FORK: "hintfork",
    Kind.ASYMMETRIC: "asym",
}
_LETTERS = {BLACK: "B", WHITE: "W"}


def to_sgf_line(game: FinishedGame) -> str:
    """Return the SGF record of a selfplay game, with its newline."""
    record, count = game.record, game.outcome.count
    turns, search_notes = game.summaries[: len(record.moves)], []
    for turn, (values, visits) in enumerate(zip(turns["white_values"].tolist(), turns["visits"].tolist(), strict=True)):
        before = game.before_reanalysis.get(turn)
        note = f"{_search_note(values, before[2])} rv={visits}" if before else _search_note(values, visits)
        search_notes.append(f"{note} weight={game.weights[turn]:.2f}")
    # There is no result at the move limit, although the rows have a score.
    result = "" if record.hit_move_limit else _scored(None if count is None else count.white_score)
    notes = [*_start_notes(record.start, game.game_hash), *_selfplay_notes(game)]
    return _sgf([record.nets[0].name] * 2, record.start, record.moves, result, notes, search_notes)


def match_sgf(game: FinishedMatchGame, config: Config) -> str:
    """Return the SGF record of a game between two of this config's bots, with its newline."""
    assert config.match is not None
    record, turns = game.record, game.record.turns
    search_notes = [
        _search_note((it.white_win, it.white_loss, it.no_result, it.white_score), it.visits) for it in turns
    ]
    if game.ending == "resignation":
        result = f"{game.winner}+R"
    else:
        result = "" if game.ending == "move_limit" else _scored(game.white_score)
    notes = list(_start_notes(record.start, game.game_hash))
    if turns and not config.match.is_gate:
        line = record.start.line
        blacks_first = (len(line.moves) + (line.first_player == WHITE)) % 2
        for letter, first in (("b", blacks_first), ("w", 1 - blacks_first)):
            notes.append(f"{letter}TimeUsed={sum(turn.seconds for turn in turns[first::2]):g}")
    names = [config.match.bots[bot].name for bot in (game.black, game.white)]
    return _sgf(names, record.start, record.moves, result, notes, search_notes)


def _sgf(
    names: Sequence[str],
    start: Start,
    searched_moves: list[int],
    result: str,
    notes: list[str],
    search_notes: list[str],
) -> str:
    line, (black, white) = start.line, map(_escaped, names)
    size = str(line.width) if line.width == line.height else f"{line.width}:{line.height}"
    parts = [
        f"(;FF[4]GM[1]SZ[{size}]PB[{black}]PW[{white}]HA[{_handicap(line, searched_moves)}]",
        f"KM[{line.komi:g}]RU[{line.rules}]",
        f"RE[{result}]" if result else "",
    ]
    for player, letter in _LETTERS.items():
        if points := sorted(move for colour, move in line.stones if colour == player):
            parts.append(f"A{letter}" + "".join(f"[{to_sgf(point)}]" for point in points))
    parts.append(f"C[{','.join(notes)}]")
    parts.extend(_move_nodes(start, searched_moves, result, search_notes))
    return "".join(parts) + ")\n"


def _escaped(text: str) -> str:
    """Escape text for use as a property's value, on one line."""
    return re.sub(r"([\\\]])", r"\\\1", one_line(text))


def _scored(white_score: float | None) -> str:
    if white_score is None:
        return "Void"
    return f"{'W' if white_score > 0 else 'B'}+{abs(white_score):g}" if white_score else "0"


def _search_note(white_values: Sequence[float], visits: int) -> str:
    white_win, white_loss, no_result, white_score = white_values
    return f"{white_win:.2f} {white_loss:.2f} {no_result:.2f} {white_score:.1f} v={visits}"


def _handicap(line: Line, searched_moves: list[int]) -> int:
    """The number of stones that Black has on the board before White's first, or 0 if that is under two."""
    if any(player == WHITE for player, _ in line.stones):
        return 0
    stones, player = len(line.stones), line.first_player
    for move in (*line.moves, *searched_moves):
        if move != PASS:
            if player == WHITE:
                break
            stones += 1
        player = BLACK + WHITE - player
    return stones if stones > 1 else 0


def _start_notes(start: Start, game_hash: str) -> Iterator[str]:
    yield f"startTurnIdx={len(start.line.moves)}"
    yield f"initTurnNum={start.line.initial_turn_number}"
    yield f"gameHash={game_hash}"
    yield f"gtype={_KIND_NAMES[start.kind]}"


def _selfplay_notes(game: FinishedGame) -> Iterator[str]:
    record, start = game.record, game.record.start
    opening_moves = len(start.line.moves)
    if start.kind is Kind.CLEANUP:
        yield f"beganInEncorePhase={start.line.encore_phase}"
    if record.fork is not None:
        yield "usedInitialPosition=1"
    if start.white_playout_advantage:
        yield f"pdaWhite={start.white_playout_advantage:g}"
    for name, first_search in record.nets[1:]:
        yield f"newNeuralNetTurn{opening_moves + min(first_search, len(record.moves))}={_escaped(name)}"


def _move_nodes(start: Start, searched_moves: list[int], result: str, search_notes: list[str]) -> Iterator[str]:
    line = start.line
    moves = [*line.moves, *searched_moves]
    ko_passes = _turns_that_pass_for_ko(start, moves)
    letters = "BW" if line.first_player == BLACK else "WB"
    for turn, move in enumerate(moves):
        letter, is_last = letters[turn % 2], turn == len(moves) - 1
        if is_last and result.endswith("+R"):  # the bot resigned in place of this move, whose comment stays
            node, notes = ";", []
        elif turn in ko_passes:
            node, notes = f";{letter}[]TR[{to_sgf(move)}]", ["Pass for ko"]
        else:
            node, notes = f";{letter}[{to_sgf(move)}]", []
        if turn >= len(line.moves):
            notes.append(search_notes[turn - len(line.moves)])
        if result and is_last:
            notes.append(f"result={result}")
        yield f"{node}C[{' '.join(notes)}]" if notes else node


def _turns_that_pass_for_ko(start: Start, moves: list[int]) -> set[int]:
    """Find the turns whose move is a pass for ko. Those occur only in the encore, so earlier turns are skipped."""
    first = 0 if start.line.encore_phase else [*moves, PASS].index(PASS)
    position = start.line.first_position(start.area_modes)
    position.play_all(moves[:first])
    turns = set()
    for turn, move in enumerate(moves[first:], first):
        if position.is_pass_for_ko(move):
            turns.add(turn)
        position.play(move)
    return turns
