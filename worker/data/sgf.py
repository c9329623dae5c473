"""A finished game as one line of SGF, with the comments that KataGo writes."""

import re
from collections.abc import Iterator

from worker.games import FinishedGame, targets
from worker.games.line import Line
from worker.games.setup import Kind
from worker.go import BLACK, PASS, WHITE, to_sgf

_KIND_NAMES = {
    Kind.NORMAL: "normal",
    Kind.CLEANUP: "cleanuptraining",
    Kind.FORK: "fork",
    Kind.HANDICAP: "handicap",
    Kind.SGF: "sgfpos",
    Kind.ASYMMETRIC: "asym",
}
_LETTERS = {BLACK: "B", WHITE: "W"}


def to_sgf_line(game: FinishedGame) -> str:
    line, first_net = game.record.start.line, _escaped(game.record.nets[0].name)
    size = str(line.width) if line.width == line.height else f"{line.width}:{line.height}"
    result = _result(game)
    parts = [
        f"(;FF[4]GM[1]SZ[{size}]PB[{first_net}]PW[{first_net}]HA[{_handicap(line, game.record.moves)}]",
        f"KM[{line.komi:g}]RU[{line.rules}]",
        f"RE[{result}]" if result else "",
    ]
    for player, letter in _LETTERS.items():
        if points := sorted(move for colour, move in line.stones if colour == player):
            parts.append(f"A{letter}" + "".join(f"[{to_sgf(point)}]" for point in points))
    parts.append(f"C[{','.join(_game_notes(game))}]")
    parts.extend(_move_nodes(game, result))
    return "".join(parts) + ")\n"


def _escaped(text: str) -> str:
    """Safe inside a property's brackets, and on one line."""
    return re.sub(r"([\\\]])", r"\\\1", "".join(letter if letter.isprintable() else " " for letter in text))


def _result(game: FinishedGame) -> str:
    """Empty at the move limit, although the rows have a score."""
    count = game.outcome.count
    if game.record.hit_move_limit:
        return ""
    if count is None:
        return "Void"
    return f"{_LETTERS[count.winner]}+{abs(count.white_score):g}" if count.white_score else "0"


def _handicap(line: Line, searched_moves: list[int]) -> int:
    """The stones that Black has on the board before White's first, if that is two or more."""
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


def _game_notes(game: FinishedGame) -> Iterator[str]:
    record, start = game.record, game.record.start
    opening_moves = len(start.line.moves)
    yield f"startTurnIdx={opening_moves}"
    yield f"initTurnNum={start.line.initial_turn_number}"
    yield f"gameHash={game.game_hash}"
    yield f"gtype={_KIND_NAMES[start.kind]}"
    if start.kind is Kind.CLEANUP:
        yield f"beganInEncorePhase={start.line.encore_phase}"
    if record.fork is not None:
        yield "usedInitialPosition=1"
    if start.white_playout_advantage:
        yield f"pdaWhite={start.white_playout_advantage:g}"
    for name, first_search in record.nets[1:]:
        yield f"newNeuralNetTurn{opening_moves + min(first_search, len(record.moves))}={_escaped(name)}"


def _move_nodes(game: FinishedGame, result: str) -> Iterator[str]:
    record, line = game.record, game.record.start.line
    turns = targets.summaries(record.searches[: len(record.moves)])
    search_notes = [
        f"{win:.2f} {loss:.2f} {no_result:.2f} {score:.1f} v={visits} weight={weight:.2f}"
        for (win, loss, no_result, score), visits, weight in zip(
            turns["white_values"].tolist(), turns["visits"].tolist(), game.weights[: len(turns)].tolist(), strict=True
        )
    ]
    moves = [*line.moves, *record.moves]
    ko_passes = _turns_that_pass_for_ko(game, moves)
    letters = "BW" if line.first_player == BLACK else "WB"
    for turn, move in enumerate(moves):
        letter = letters[turn % 2]
        if turn in ko_passes:
            node, notes = f";{letter}[]TR[{to_sgf(move)}]", ["Pass for ko"]
        else:
            node, notes = f";{letter}[{to_sgf(move)}]", []
        if turn >= len(line.moves):
            notes.append(search_notes[turn - len(line.moves)])
        if result and turn == len(moves) - 1:
            notes.append(f"result={result}")
        yield f"{node}C[{' '.join(notes)}]" if notes else node


def _turns_that_pass_for_ko(game: FinishedGame, moves: list[int]) -> set[int]:
    """They are all in the encore, which only a pass leads to."""
    start = game.record.start
    first = 0 if start.line.encore_phase else [*moves, PASS].index(PASS)
    position = start.line.first_position(start.pass_alive_under_suicide_rules)
    position.play_all(moves[:first])
    turns = set()
    for turn, move in enumerate(moves[first:], first):
        if position.is_pass_for_ko(move):
            turns.add(turn)
        position.play(move)
    return turns
