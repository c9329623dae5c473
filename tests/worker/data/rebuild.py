"""Turns KataGo's own output back into finished games, so that our rows and records can be compared with its own.

Values that only a search can produce are copied from KataGo's rows, or from its rounded comments where a turn has no
row.
"""

import re
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from katafleet.worker.data.checks import row_game_hashes
from katafleet.worker.games import FinishedGame, targets
from katafleet.worker.games.finished import Outcome
from katafleet.worker.games.line import Line
from katafleet.worker.games.record import Fork, GameRecord, Place, Start
from katafleet.worker.games.setup import Kind
from katafleet.worker.go import BLACK, NO_MOVE, PASS, WHITE, IllegalMove, Position, Rules, move_at
from tests.worker.games.fake_search import stint_of
from tests.worker.go.drawn import from_sgf

KINDS = {
    "normal": 0,
    "cleanuptraining": 1,
    "fork": 2,
    "handicap": 3,
    "sgfpos": 4,
    "hintpos": 5,
    "hintfork": 6,
    "asym": 7,
}


@dataclass
class Rebuilt:
    game: FinishedGame
    sgf: str
    rows: dict
    """KataGo's rows of this game, without those of any side position that `find_side` could not locate."""


def rebuild_folder(folder):
    files = [np.load(path) for path in sorted(folder.rglob("*.npz"))]
    arrays = {name: np.concatenate([file[name] for file in files]) for name in files[0].files}
    owners = np.array(row_game_hashes(arrays["globalTargetsNC"]))
    for path in sorted(folder.rglob("*.sgfs")):
        for sgf in path.read_text().splitlines():
            own = owners == re.search(r"gameHash=(\w+)", sgf)[1]
            if own.any():
                yield rebuild(sgf, {name: array[own] for name, array in arrays.items()})


def rebuild(sgf, rows):
    root, *nodes = sgf.split(";")[1:]
    notes = dict(note.split("=") for note in value(root, "C").split(","))
    start, moves = read_start(root, nodes, notes, rows)
    opening = len(start.line.moves)
    by_turn, side_rows = defaultdict(list), []
    for row, row_targets in enumerate(rows["globalTargetsNC"]):
        (by_turn[int(row_targets[51]) - opening] if is_in_game(row_targets) else side_rows).append(row)

    record = GameRecord(0)
    if "usedInitialPosition" in notes:
        record.add_fork(Fork(line=start.line, from_seki=False))
    record.add_start(start, stint_of(value(root, "PB")))
    position, weights, groups, signs = start.position(), [], [], []
    before_reanalysis = {}
    for turn, move in enumerate(moves):
        *values, visits, later_visits, weight = re.search(
            r"(\S+) (\S+) (\S+) (\S+) v=(\d+)(?: rv=(\d+))? weight=([\d.]+)", comment(nodes[opening + turn])
        ).groups()
        signs.append(1 if position.to_move == WHITE else -1)
        if by_turn[turn]:
            record.add_turn(search_of_row(rows, by_turn[turn][0], signs[-1], move))
        else:
            if turn == 1 and start.hint_move != NO_MOVE:  # the hinted turn's row has them unrounded
                values = targets.summaries(record.searches)["white_values"][0]
            reply = rows["policyTargetsNCMove"][by_turn[turn - 1][0], 1] if by_turn[turn - 1] else np.zeros(2)
            record.add_turn(
                search_of_comment(move, [float(text) for text in values], int(later_visits or visits), reply)
            )
        if later_visits:
            surprises = rows["globalTargetsNC"][by_turn[turn][0], 65:67] if by_turn[turn] else (0, 0)
            before_reanalysis[turn] = *surprises, int(visits)
        position.play(move)
        weights.append(float(weight))
        groups.append(by_turn[turn])
    if "RE[" in root and not position.finished:
        assert position.end_if_all_pass_alive()
    record.add_end(hit_move_limit=not position.finished)
    for turn in before_reanalysis:
        record.add_reanalysis(turn, record.searches[turn])

    for row in side_rows:
        if found := find_side(record, rows, row):
            record.sides.append(found[0])
            signs.append(found[1])
            record.searches.append(search_of_row(rows, row, signs[-1], PASS))
            groups.append([row])
    leads = {
        search: sign * float(rows["globalTargetsNC"][group[0], 21])
        for search, (group, sign) in enumerate(zip(groups, signs, strict=True))
        if group and rows["globalTargetsNC"][group[0], 29]
    }
    outcome = Outcome.of(position, start.draw_equivalent_wins_for_white)
    copies = np.array([len(group) for group in groups])
    sees_outcome = (rows["globalTargetsNC"][:, 33] >= rows["globalTargetsNC"][:, 64]).all()
    game = FinishedGame(record, outcome, np.array(weights), copies, leads, before_reanalysis, sees_outcome)
    kept = [row for group in groups for row in group]
    return Rebuilt(game, sgf, {name: array[kept] for name, array in rows.items()})


def is_in_game(row_targets):
    return row_targets[33] or row_targets[64]


def value(node, name):
    found = re.search(rf"(?<![A-Z]){name}\[(.*?)\]", node)
    return found[1] if found else None


def comment(node):
    return value(node, "C") or ""


def read_start(root, nodes, notes, rows):
    width, _, height = value(root, "SZ").partition(":")
    width, height = int(width), int(height or width)
    stones = [
        (player, from_sgf(point))
        for player, name in ((BLACK, "AB"), (WHITE, "AW"))
        for points in re.findall(rf"{name}((?:\[\w\w\])+)", root)
        for point in re.findall(r"\w\w", points)
    ]
    moves = [from_sgf(value(node, "TR") or value(node, node[0])) for node in nodes]
    first = rows["globalTargetsNC"][0]

    def position_at(turn, stones_lost):
        position = Position(
            width,
            height,
            Rules.parse(value(root, "RU")),
            float(value(root, "KM")),
            stones=stones,
            to_move=BLACK if nodes[0][0] == "B" else WHITE,
            encore_phase=int(notes.get("beganInEncorePhase", 0)),
            stones_lost=stones_lost,
            initial_turn_number=int(notes["initTurnNum"]),
        )
        for move in moves[:turn]:
            position.play(move)
        return position

    # The record has neither the captures before its first board nor the value of a draw. The komi channel has both.
    seen = position_at(int(first[51]), (0, 0))
    white_surplus = float(first[47]) * (1 if seen.to_move == WHITE else -1) - seen.self_komi(WHITE, 0.5)
    captures = round(white_surplus) if is_in_game(first) else 0
    opening = int(notes["startTurnIdx"])
    start = Start(
        line=Line.of(position_at(opening, (max(captures, 0), max(-captures, 0)))),
        kind=Kind(KINDS[notes["gtype"]]),
        extra_black_stones=int(first[54]),
        draw_equivalent_wins_for_white=0.5 + white_surplus - round(white_surplus),
        no_result_utility_for_white=0,
        white_playout_advantage=float(notes.get("pdaWhite", 0)),
        stops_when_pass_alive=True,
        pass_alive_under_suicide_rules=bool(first[68]),
        exclude_territory_adjacent_to_atari=bool(first[69]),
        hint_move=PASS if notes["gtype"] == "hintpos" else NO_MOVE,  # the SGF does not say which move it was
        training_weight=float(first[25]),
    )
    return start, moves[opening:]


def move_of_column(column, columns):
    frame = round((columns - 1) ** 0.5)
    return PASS if column == columns - 1 else move_at(column % frame, column // frame)


def search_of_comment(move, white_values, visits, policy):
    summary = np.zeros(1, targets.SUMMARY)
    summary[["move", "side_move", "visits"]] = move, NO_MOVE, visits
    summary["white_values"] = white_values
    table = [[move_of_column(column, len(policy)), policy[column], 0, 0, 0] for column in np.flatnonzero(policy)]
    return summary.tobytes() + np.array(table, "<i2").T.tobytes()


def search_of_row(rows, row, sign, move):
    row_targets, policy, q_values = (
        rows[name][row] for name in ("globalTargetsNC", "policyTargetsNCMove", "qValueTargetsNCMove")
    )
    win, loss, no_result, score = row_targets[16:20]
    summary = np.zeros(1, targets.SUMMARY)
    summary[["move", "side_move", "visits"]] = move, NO_MOVE, row_targets[60]
    summary["white_values"] = (win, loss, no_result, score) if sign > 0 else (loss, win, no_result, -score)
    summary["search_statistics"] = row_targets[30:33]
    summary["white_net_statistics"] = row_targets[57:60] * (sign, sign, 1)
    table = [
        [move_of_column(column, policy.shape[1]), policy[0, column], *q_values[:, column] * (sign, sign, 1)]
        for column in np.flatnonzero(q_values[2])
    ]
    return summary.tobytes() + np.array(table, "<i2").T.tobytes()


def find_side(record, rows, row):
    """Locate a side position from its history planes. Returns its `Place` and its mover's sign, or None."""
    frame = rows["valueTargetsNCHW"].shape[-1]
    planes = np.unpackbits(rows["binaryInputNCHWPacked"][row], axis=1)[:, : frame * frame]
    history = [move_of_column(plane.argmax(), frame * frame + 1) if plane.any() else PASS for plane in planes[9:14]]
    for length in (1, 3, 5):
        place = Place(
            int(rows["globalTargetsNC"][row, 51]) - len(record.start.line.moves) - length, tuple(history[:length][::-1])
        )
        if 0 <= place.turn < len(record.moves):
            try:
                position = record.replay().at(*place)
            except IllegalMove:
                continue
            bits, _ = position.features(frame)
            if all((bits >> plane & 1 == planes[plane]).all() for plane in (1, 2, 9, 10, 11, 12, 13)):
                return place, 1 if position.to_move == WHITE else -1
    return None
