"""The game of Go under all of KataGo's rules, and the input features of its nets.

Python code uses `Position`. The functions that take records are for the search's kernels, and crash if Python calls
them.
"""

from katafleet.worker.go.areas import pass_alive_area, white_score
from katafleet.worker.go.board import opponent
from katafleet.worker.go.coordinates import (
    BLACK,
    EMPTY,
    MIN_SIDE,
    MOVES,
    NO_MOVE,
    PASS,
    SIDE,
    WHITE,
    from_gtp,
    move_at,
    to_gtp,
    to_sgf,
)
from katafleet.worker.go.count import Count
from katafleet.worker.go.features import fill_features
from katafleet.worker.go.hashes import evaluation_hash, graph_hash, local_pattern_hash
from katafleet.worker.go.history import (
    copy_position,
    play,
    prefetch_position,
    white_draw_adjustment,
)
from katafleet.worker.go.keys import mix_hash
from katafleet.worker.go.legality import is_legal, legal_moves
from katafleet.worker.go.position import IllegalMove, Position
from katafleet.worker.go.records import MAX_MOVES, PositionRecord, Scratch, new_scratch
from katafleet.worker.go.rules import (
    MAX_KOMI,
    SIMPLE_KO,
    AreaModes,
    KoRule,
    Rules,
    ScoringRule,
    TaxRule,
)
from katafleet.worker.go.shapes import (
    connects_unsettled_chains,
    has_simple_ko,
    is_adjacent_to,
    would_capture,
)

__all__ = [
    "BLACK",
    "EMPTY",
    "MAX_KOMI",
    "MAX_MOVES",
    "MIN_SIDE",
    "MOVES",
    "NO_MOVE",
    "PASS",
    "SIDE",
    "SIMPLE_KO",
    "WHITE",
    "AreaModes",
    "Count",
    "IllegalMove",
    "KoRule",
    "Position",
    "PositionRecord",
    "Rules",
    "ScoringRule",
    "Scratch",
    "TaxRule",
    "connects_unsettled_chains",
    "copy_position",
    "evaluation_hash",
    "fill_features",
    "from_gtp",
    "graph_hash",
    "has_simple_ko",
    "is_adjacent_to",
    "is_legal",
    "legal_moves",
    "local_pattern_hash",
    "mix_hash",
    "move_at",
    "new_scratch",
    "opponent",
    "pass_alive_area",
    "play",
    "prefetch_position",
    "to_gtp",
    "to_sgf",
    "white_draw_adjustment",
    "white_score",
    "would_capture",
]
