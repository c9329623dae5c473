"""How a game's rules, board, komi, handicap and first position are drawn."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field

from katafleet.configs.schema.base import Section, fraction

MAX_SIDE = 19

Side = Annotated[int, Field(ge=2, le=MAX_SIDE)]
Weight = Annotated[float, Field(ge=0, le=1e100)]


class SetupConfig(Section):
    """How each game's rules, board, komi and handicap are drawn."""

    ko_rules: tuple[Literal["SIMPLE", "POSITIONAL", "SITUATIONAL"], ...] = Field(
        ("POSITIONAL",), min_length=1, description="Ko rules to draw from. In each such list, a repeat adds weight."
    )
    scoring_rules: tuple[Literal["AREA", "TERRITORY"], ...] = Field(
        ("AREA",), min_length=1, description="Scoring rules to draw from."
    )
    tax_rules: tuple[Literal["NONE", "SEKI", "ALL"], ...] = Field(
        ("NONE",), min_length=1, description="Which groups' eyes do not count: none, those in seki, or two of each."
    )
    multi_stone_suicide_legals: tuple[bool, ...] = Field(
        (True,), min_length=1, description="Whether suicide of several stones is legal."
    )
    has_buttons: tuple[bool, ...] = Field(
        (False,), min_length=1, description="Whether the first pass earns half a point. For area scoring only."
    )

    b_sizes_xy: tuple[tuple[Side, Side], ...] = Field(
        (), alias="bSizesXY", description="Boards as width-height, such as `9-9,13-9`, in place of bSizes."
    )
    b_sizes: tuple[Side, ...] = Field(
        default_factory=lambda earlier: () if earlier["b_sizes_xy"] else (MAX_SIDE,),
        description="Lengths of the board's side.",
    )
    b_size_rel_probs: tuple[Weight, ...] = Field(
        default_factory=lambda earlier: (1.0,) * len(earlier["b_sizes"] or earlier["b_sizes_xy"]),
        description="Weight of each size. Unless set, all are equal.",
    )
    allow_rectangle_prob: float = fraction(0.0, "Chance that width and height are drawn from bSizes separately.")

    komi_auto: bool = Field(False, description="Centre komi on what the net finds fair, in place of komiMean.")
    komi_mean: float = Field(7.5, ge=-400, le=400, description="The centre of komi.")
    komi_stdev: float = Field(
        0.0, ge=0, le=60, description="Standard deviation of komi on 19x19; less on small boards."
    )
    komi_big_stdev_prob: float = fraction(0.0, "Chance of using komiBigStdev instead.")
    komi_big_stdev: float = Field(10.0, ge=0, le=60, description="A wider standard deviation of komi.")
    komi_bigger_stdev_prob: float = fraction(0.0, "Chance of using komiBiggerStdev instead.")
    komi_bigger_stdev: float = Field(30.0, ge=0, le=120, description="The widest standard deviation of komi.")
    komi_allow_integer_prob: float = fraction(1.0, "Chance that komi may be a whole number, which allows draws.")

    handicap_prob: float = fraction(0.0, "Chance of a handicap game.")
    num_extra_black_fixed: int = Field(
        0, ge=0, le=18, description="Black's extra stones in one. 0 draws them by board size: none up to 10x10."
    )
    handicap_compensate_komi_prob: float = fraction(0.0, "Chance that komi is set to make a handicap game fair.")
    fork_compensate_komi_prob: float = Field(
        default_factory=lambda earlier: earlier["handicap_compensate_komi_prob"],
        ge=0,
        le=1,
        description="The same for a forked game. Unless set, it follows handicapCompensateKomiProb.",
    )
    sgf_compensate_komi_prob: float = Field(
        default_factory=lambda earlier: earlier["fork_compensate_komi_prob"],
        ge=0,
        le=1,
        description="The same for a game from an SGF position. Unless set, it follows forkCompensateKomiProb.",
    )
    handicap_komi_interp_zero_prob: float = fraction(
        0.0, "Chance that a handicap game's komi is moved a random part of the way to zero."
    )
    sgf_komi_interp_zero_prob: float = fraction(0.0, "The same for a game from an SGF position.")

    draw_rand_radius: float = fraction(0.0, "How far each game's drawEquivalentWinsForWhite may stray.")
    no_result_stdev: float = fraction(0.0, "Standard deviation of each game's noResultUtilityForWhite.")

    start_poses_prob: float = fraction(0.0, "Chance that a game starts from an SGF position.")
    start_poses_from_sgf_dir: tuple[str, ...] = Field(
        (), description="Folders or `s3://` prefixes to search for SGF files."
    )
    start_poses_load_prob: float = fraction(1.0, "Share of their positions that is kept.")
    start_poses_turn_weight_lambda: float = Field(
        0.0, ge=-10, le=10, description="A position at turn t has the weight exp(-t x this)."
    )
    start_poses_sgf_excludes: tuple[str, ...] = Field(
        (), description="Files that list SGFs to leave out, each by the first 32 hex digits of its SHA-256."
    )
    hint_poses_prob: float = fraction(0.0, "Chance that any other game starts from a line of a position file.")
    hint_poses_dir: tuple[str, ...] = Field((), description="Folders or `s3://` prefixes to search for such files.")

    @property
    def has_start_positions(self) -> bool:
        return self.start_poses_prob > 0 or self.hint_poses_prob > 0

    @property
    def listed_boards(self) -> tuple[tuple[int, int], ...]:
        """The (width, height) of each listed board, in the order of the weights in `b_size_rel_probs`."""
        return self.b_sizes_xy or tuple((side, side) for side in self.b_sizes)

    @property
    def board_chances(self) -> dict[tuple[int, int], float]:
        """The chance of each (width, height) that can be drawn, rectangles included. They sum to 1."""
        total = sum(self.b_size_rel_probs)
        shares = [weight / total for weight in self.b_size_rel_probs]
        weights: dict[tuple[int, int], float] = defaultdict(float)
        if self.b_sizes_xy:
            for board, share in zip(self.b_sizes_xy, shares, strict=True):
                weights[board] += share
        else:
            for width, width_share in zip(self.b_sizes, shares, strict=True):
                for height, height_share in zip(self.b_sizes, shares, strict=True):
                    as_square = (1 - self.allow_rectangle_prob) * (width == height)
                    weights[width, height] += width_share * (as_square + self.allow_rectangle_prob * height_share)
        total = sum(weights.values())
        return {board: weight / total for board, weight in weights.items() if weight > 0}

    def conflicts(self) -> Iterator[str]:
        if any(self.has_buttons) and "AREA" not in self.scoring_rules:
            yield "hasButtons includes true, but a button needs AREA in scoringRules: set hasButtons = false"
        if self.komi_auto and "komi_mean" in self.model_fields_set:
            yield "komiMean is set, but so is komiAuto: remove komiMean, or set komiAuto = false"
        yield from self._size_conflicts()
        if self.start_poses_prob > 0 and not self.start_poses_from_sgf_dir:
            yield "startPosesProb is above 0, but startPosesFromSgfDir names no folder"
        if self.hint_poses_prob > 0 and not self.hint_poses_dir:
            yield "hintPosesProb is above 0, but hintPosesDir names no folder"
        if self.start_poses_from_sgf_dir and "start_poses_prob" not in self.model_fields_set:
            yield "startPosesFromSgfDir needs startPosesProb, the share of games that start from its positions"
        if self.start_poses_prob > 0 and self.start_poses_load_prob == 0:
            yield "startPosesProb is above 0, but startPosesLoadProb = 0 keeps no position"

    def _size_conflicts(self) -> Iterator[str]:
        sizes_key = "bSizesXY" if self.b_sizes_xy else "bSizes"
        if bool(self.b_sizes) == bool(self.b_sizes_xy):
            yield "set exactly one of bSizes and bSizesXY (an override with no value removes a key)"
        elif len(self.listed_boards) != len(self.b_size_rel_probs):
            yield (
                f"{sizes_key} has {len(self.listed_boards)} entries, but bSizeRelProbs has "
                f"{len(self.b_size_rel_probs)}: give one weight for each size"
            )
        elif sum(self.b_size_rel_probs) <= 1e-100:
            yield "bSizeRelProbs gives every size the weight 0"
        if self.b_sizes_xy and self.allow_rectangle_prob > 0:
            yield "allowRectangleProb does not work with bSizesXY: remove it, and list the rectangles there"
