"""How one position is searched. The ranges and defaults are those of `katago selfplay`."""

from collections.abc import Iterator
from typing import Literal

from pydantic import Field

from katafleet.configs.schema.base import Section, fraction

MAX_VISITS = 1_000_000
"""The limit on a full search's visits. Every game in flight holds a tree with room for its largest search."""
NO_LIMIT = 1 << 50
"""KataGo's largest `maxVisits` and `maxPlayouts`, which it uses for one that is not set."""


class SearchConfig(Section):
    """The settings of one search."""

    max_playouts: int | None = Field(
        None, ge=1, le=NO_LIMIT, description="Most new visits in a search, not counting those of a kept tree."
    )
    max_visits: int = Field(
        default_factory=lambda earlier: NO_LIMIT if earlier["max_playouts"] else 600,
        ge=1,
        le=NO_LIMIT,
        description="Visits in a full search. Unless set, there is no limit beside maxPlayouts.",
    )
    search_factor_after_one_pass: float = Field(
        1.0, gt=0, le=1, description="Factor on maxVisits and maxPlayouts when the opponent has just passed."
    )
    search_factor_after_two_pass: float = Field(
        1.0, gt=0, le=1, description="The factor when it has passed on its last two turns."
    )
    playout_doubling_advantage: float = Field(
        0.0, ge=-3, le=3, description="Doublings of the opponent's playouts that the net is told one side has."
    )
    playout_doubling_advantage_pla: Literal["BLACK", "WHITE", "B", "W"] | None = Field(
        None, description="That side. With auto, it is the side that searches."
    )

    win_loss_utility_factor: float = fraction(1.0, "Utility of a win.")
    static_score_utility_factor: float = fraction(0.1, "Utility of the score, counted from zero.")
    dynamic_score_utility_factor: float = fraction(
        0.3, "Utility of the score, counted from the score expected at the root."
    )
    dynamic_score_center_zero_weight: float = fraction(0.2, "How far that expected score is pulled toward zero.")
    dynamic_score_center_scale: float = Field(
        0.75, ge=0.2, le=5, description="Width of the range of scores over which the dynamic utility rises."
    )
    no_result_utility_for_white: float = Field(
        0.0, ge=-1, le=1, description="White's utility for a game with no result."
    )
    draw_equivalent_wins_for_white: float = fraction(0.5, "The share of a win that a draw is worth to White.")

    cpuct_exploration: float = Field(1.0, ge=0, le=10, description="Constant part of the exploration coefficient.")
    cpuct_exploration_log: float = Field(
        0.45, ge=0, le=10, description="Part of that coefficient that grows with the logarithm of the visits."
    )
    cpuct_exploration_base: float = Field(
        500.0, ge=10, le=100_000, description="Visits at which that growth starts to matter."
    )
    cpuct_utility_stdev_scale: float = fraction(0.0, "How much more to explore at nodes whose utility varies widely.")
    cpuct_utility_stdev_prior: float = Field(
        0.4, ge=1e-8, le=10, description="The standard deviation of utility that counts as usual."
    )
    cpuct_utility_stdev_prior_weight: float = Field(
        2.0, ge=0, le=100, description="Visits' worth of trust in that usual value."
    )

    fpu_reduction_max: float = Field(
        0.2, ge=0, le=2, description="How far below its parent an unvisited move is valued, at most."
    )
    fpu_loss_prop: float = fraction(0.0, "How far that value is then moved toward a loss.")
    fpu_parent_weight_by_visited_policy: bool = Field(
        True, description="Take the parent's value from the net at first, and from the search as policy is visited."
    )
    fpu_parent_weight_by_visited_policy_pow: float = Field(
        2.0, ge=0, le=5, description="Exponent on the visited policy in that blend."
    )
    fpu_parent_weight: float = fraction(
        0.0, "Fixed share of the net's value, when fpuParentWeightByVisitedPolicy is false."
    )

    value_weight_exponent: float = fraction(0.25, "How strongly bad children are discounted in a node's average.")
    use_noise_pruning: bool = Field(
        False, description="Take weight from children that are worse than earlier ones, yet got more than their share."
    )
    noise_prune_utility_scale: float = Field(
        0.15, ge=0.001, le=10, description="The gap in utility at which all but 1/e of that excess is taken."
    )
    noise_pruning_cap: float = Field(1e50, ge=0, le=1e50, description="The most weight taken from one child.")
    use_uncertainty: bool = Field(
        False, description="Weigh each evaluation by how sure the net is of it. Nets before version 9 cannot say."
    )
    uncertainty_coeff: float = Field(
        0.25, ge=0.0001, le=1, description="The expected error of utility at which an evaluation weighs about 1."
    )
    uncertainty_exponent: float = Field(1.0, ge=0, le=2, description="Exponent on that error.")
    uncertainty_max_weight: float = Field(
        8.0, ge=1, le=100, description="The weight of a finished game, or of an evaluation with no error."
    )
    subtree_value_bias_factor: float = fraction(
        0.45, "Share of the net's error on like local patterns that is corrected."
    )
    subtree_value_bias_weight_exponent: float = fraction(0.85, "Exponent on a node's weight in that error's average.")
    subtree_value_bias_free_prop: float = fraction(
        0.8, "Share of a discarded node's part in that average that is forgotten."
    )
    use_graph_search: bool = Field(True, description="Let transpositions share one node.")
    graph_search_rep_bound: int = Field(
        11, ge=3, le=50, description="Positions that could repeat within this many moves do not share nodes."
    )
    nn_policy_temperature: float = Field(
        1.0, ge=0.01, le=5, description="Temperature of the policy at every node of a search."
    )
    policy_optimism: float = fraction(
        0.0, "Share of the optimistic policy below the root. Nets before version 12 have none."
    )
    always_compute_pass_alive_under_suicide_rules: bool | None = Field(
        None, description="Judge pass-alive groups as if suicide were legal. `auto` follows the net's header."
    )
    exclude_territory_adjacent_to_atari: bool | None = Field(
        None,
        description="Under territory scoring with no tax, count no last liberty. `auto` follows the net's header.",
    )

    root_noise_enabled: bool = Field(False, description="Add Dirichlet noise to the root's policy.")
    root_dirichlet_noise_total_concentration: float = Field(
        10.83, ge=0.001, le=10_000, description="Sum of the noise's parameters over all moves. Lower is spikier."
    )
    root_dirichlet_noise_weight: float = fraction(0.25, "Share of noise in the root's policy.")
    root_policy_temperature: float = Field(1.0, ge=0.01, le=100, description="Temperature of the root's policy.")
    root_policy_temperature_early: float = Field(
        default_factory=lambda earlier: earlier["root_policy_temperature"],
        ge=0.01,
        le=100,
        description="The same on the first turn. Unless set, it follows rootPolicyTemperature.",
    )
    root_policy_optimism: float = fraction(0.0, "policyOptimism at the root.")
    root_fpu_reduction_max: float = Field(
        default_factory=lambda earlier: 0.0 if earlier["root_noise_enabled"] else 0.1,
        ge=0,
        le=2,
        description="fpuReductionMax at the root. Unless set, it is 0 with root noise.",
    )
    root_fpu_loss_prop: float = Field(
        default_factory=lambda earlier: earlier["fpu_loss_prop"],
        ge=0,
        le=1,
        description="fpuLossProp at the root, which it follows unless set.",
    )
    root_num_symmetries_to_sample: int = Field(
        1, ge=1, le=8, description="Symmetries of the board over which the root's evaluation is averaged."
    )
    root_desired_per_child_visits_coeff: float = Field(
        0.0, ge=0, le=100, description="A root move is forced to get sqrt(this x its policy x all visits) visits."
    )
    root_gumbel_moves: int = Field(
        0,
        ge=0,
        le=362,
        description="Above 0, the root has a [Gumbel search](data.md#gumbel-search) of this many moves.",
    )
    root_ending_bonus_points: float = Field(
        0.5, ge=-1, le=1, description="Points by which root moves that only prolong a settled game are put off."
    )
    root_prune_useless_moves: bool = Field(
        True, description="Do not play in pass-alive areas once the opponent keeps passing."
    )

    chosen_move_temperature: float = Field(0.1, ge=0, le=5, description="Temperature for drawing the move to play.")
    chosen_move_temperature_early: float = Field(0.5, ge=0, le=5, description="The same on the first turn.")
    chosen_move_temperature_halflife: float = Field(
        19.0, ge=0.1, le=100_000, description="Turns in which early temperatures fade by half, on 19x19."
    )
    chosen_move_temperature_only_below_prob: float = fraction(
        1.0, "The temperature acts only on moves less likely than this."
    )
    chosen_move_subtract: float = Field(0.0, ge=0, le=1e10, description="Visits taken from each move before the draw.")
    chosen_move_prune: float = Field(1.0, ge=0, le=1e10, description="Moves with fewer visits are never drawn.")
    use_lcb_for_selection: bool = Field(
        True, description="Favour the move with the best lower confidence bound (LCB) in the policy target."
    )
    lcb_stdevs: float = Field(5.0, ge=1, le=12, description="Standard errors between a move's utility and its LCB.")
    min_visit_prop_for_lcb: float = Field(
        0.15,
        ge=0,
        le=1,
        alias="minVisitPropForLCB",
        description="Share of the top move's visits that a move needs to win by LCB.",
    )
    use_non_buggy_lcb: bool = Field(
        False, description="Let the first move searched win by LCB too, which KataGo's early runs did not."
    )

    def conflicts(self) -> Iterator[str]:
        if self.root_gumbel_moves and (self.root_noise_enabled or self.root_desired_per_child_visits_coeff):
            yield (
                "rootGumbelMoves does the root's exploring itself: "
                "set rootNoiseEnabled = false and rootDesiredPerChildVisitsCoeff = 0"
            )

    @property
    def full_visits(self) -> int:
        """The visits of a full search that starts from an empty tree."""
        return min(self.max_visits, self.max_playouts or NO_LIMIT)

    @property
    def uses_optimism(self) -> bool:
        """Whether the evaluator must give the optimistic policy too."""
        return self.policy_optimism > 0 or self.root_policy_optimism > 0
