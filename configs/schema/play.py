"""How a game is played out, and which of its turns become rows."""

from collections.abc import Iterator

from pydantic import Field

from katafleet.configs.schema.base import Section, fraction


class PlayConfig(Section):
    """How a game is played: openings, cheap searches, forks and the weights of its rows."""

    max_moves_per_game: int = Field(
        1600,
        ge=1,
        le=1 << 30,
        description="A game is scored as it stands after this many searched moves, or after 4,096 moves in all.",
    )
    switch_nets_mid_game: bool = Field(True, description="Let live games move on to a newer net.")

    init_games_with_policy: bool = Field(False, description="Open games with moves drawn from the raw policy.")
    policy_init_area_prop: float = fraction(0.04, "Mean number of such moves, as a share of the board's area.")
    start_poses_policy_init_area_prop: float = fraction(0.0, "The same after an SGF position.")
    policy_init_gamma_shape: float = Field(
        1.0, ge=0.5, le=100, description="Shape of the gamma distribution of that number. Higher varies less."
    )
    policy_init_area_temperature: float = Field(1.0, ge=0.1, le=5, description="Policy temperature for those moves.")
    compensate_after_policy_init_prob: float = fraction(0.0, "Chance that komi is made fair again after them.")
    handicap_temperature: float = Field(1.0, ge=0.1, le=5, description="Policy temperature for handicap stones.")

    compensate_komi_visits: int = Field(20, ge=1, le=10_000, description="Visits in each search for a fair komi.")
    fancy_komi_varying: bool = Field(
        False, description="Move komi partway toward fair in some handicap and forked games that are not made fair."
    )
    flip_komi_prob_when_no_compensate: float = fraction(
        0.0, "Chance that komiAuto finds the fair komi as if White moved first."
    )
    estimate_lead_prob: float = fraction(0.0, "Chance that a recorded turn gets a lead target.")
    estimate_lead_visits: int = Field(6, ge=1, le=10_000, description="Visits in each search for that lead.")

    early_fork_game_prob: float = Field(
        0.0, ge=0, le=0.5, description="Chance that a finished game is replayed with an odd move in its opening."
    )
    early_fork_game_expected_move_prop: float = fraction(
        0.025, "Mean turn of that move, as a share of the board's area."
    )
    fork_game_prob: float = Field(0.0, ge=0, le=0.5, description="Chance of such a fork at any turn instead.")
    fork_game_min_choices: int = Field(
        3, ge=1, le=100, description="Fewest legal moves drawn, of which the net picks the odd one."
    )
    early_fork_game_max_choices: int = Field(12, ge=1, le=100, description="At most this many in an early fork.")
    fork_game_max_choices: int = Field(36, ge=1, le=100, description="At most this many in another fork.")
    seki_fork_hack_prob: float = fraction(
        0.0, "Chance that a game replays the end of one that had a seki, under other rules."
    )
    side_position_prob: float = fraction(
        0.0, "Chance per turn that a move not played is searched and recorded. Old name: forkSidePositionProb."
    )

    cheap_search_prob: float = fraction(0.0, "Chance that a turn gets a cheap search.")
    cheap_search_visits: int = Field(100, ge=1, le=10_000_000, description="Visits in a cheap search.")
    cheap_search_target_weight: float = fraction(
        0.0, "Weight of its row. At 0, it reuses the tree and has no root noise."
    )
    reduce_visits: bool = Field(False, description="Search less once the winner is clear.")
    reduce_visits_threshold: float = Field(
        0.9, ge=0, le=0.999999, description="Win minus loss chance beyond which the winner is clear."
    )
    reduce_visits_threshold_lookback: int = Field(3, ge=0, le=1000, description="Turns for which that must have held.")
    reduced_visits_min: int = Field(100, ge=1, le=10_000_000, description="Visits when the winner is certain.")
    reduced_visits_weight: float = fraction(0.1, "Weight of a row when the winner is certain.")

    use_reanalyze: bool = Field(
        False, description="Search some cheap turns in full once the game is over. The rest then earn no more weight."
    )
    reanalyze_prop: float = fraction(0.0, "Mean share of the cheap turns that are searched again.")
    reanalyze_policy_surprise_weight: float = Field(
        1.0, ge=0, le=100, description="Weight of a turn's policy surprise in its chance of being reanalysed."
    )
    reanalyze_value_surprise_weight: float = Field(1.0, ge=0, le=100, description="Weight of its value surprise.")
    reanalyze_surprise_exponent: float = Field(1.0, ge=0, le=10, description="Power to which their sum is raised.")
    reanalyze_use_outcome_targets: bool = Field(
        True, description="Give such a row the targets that come from later boards and moves."
    )

    normal_asymmetric_playout_prob: float = fraction(
        0.0, "Chance that one side of an even game gets more visits than the other."
    )
    handicap_asymmetric_playout_prob: float = fraction(0.0, "Chance that White gets more visits in a handicap game.")
    max_asymmetric_ratio: float = Field(2.0, ge=1, le=100, description="Largest ratio of the two sides' visits.")
    min_asymmetric_compensate_komi_prob: float = fraction(
        0.0, "Least chance that komi is set to make such a game fair."
    )

    policy_surprise_data_weight: float = fraction(
        0.0, "Share of a game's weight given to turns where the search overruled the policy."
    )
    value_surprise_data_weight: float = fraction(0.0, "Share given to turns where the net misjudged the outcome.")
    use_search_value_surprise: bool = Field(
        False, description="Measure that misjudgement against the turn's own search, not against later turns."
    )
    scale_data_weight: float = Field(1.0, ge=0.01, le=10, description="Factor on the weight of every turn.")

    def conflicts(self) -> Iterator[str]:
        if self.policy_surprise_data_weight + self.value_surprise_data_weight > 1:
            yield "policySurpriseDataWeight and valueSurpriseDataWeight add up to more than 1: lower one of them"
        if self.reduce_visits and self.reduce_visits_threshold_lookback == 0:
            yield "reduceVisits needs a reduceVisitsThresholdLookback of 1 or more"
        for chance, key, max_choices in (
            (self.early_fork_game_prob, "earlyForkGameMaxChoices", self.early_fork_game_max_choices),
            (self.fork_game_prob, "forkGameMaxChoices", self.fork_game_max_choices),
        ):
            if chance > 0 and max_choices < self.fork_game_min_choices:
                yield f"forkGameMinChoices = {self.fork_game_min_choices} is above {key} = {max_choices}: lower it"
