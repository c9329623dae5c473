"""The settings of `configs.schema.search` that kernels read. Each is `workspace.<name>` there."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from katafleet.configs.schema.search import SearchConfig

CONFIG_NUMBERS = (
    "win_loss_utility_factor",
    "static_score_utility_factor",
    "dynamic_score_utility_factor",
    "dynamic_score_center_zero_weight",
    "dynamic_score_center_scale",
    "cpuct_exploration",
    "cpuct_exploration_log",
    "cpuct_exploration_base",
    "cpuct_utility_stdev_prior",
    "cpuct_utility_stdev_prior_weight",
    "cpuct_utility_stdev_scale",
    "fpu_reduction_max",
    "fpu_loss_prop",
    "fpu_parent_weight",
    "fpu_parent_weight_by_visited_policy_pow",
    "root_fpu_reduction_max",
    "root_fpu_loss_prop",
    "root_desired_per_child_visits_coeff",
    "root_dirichlet_noise_total_concentration",
    "root_dirichlet_noise_weight",
    "root_ending_bonus_points",
    "chosen_move_subtract",
    "chosen_move_prune",
    "value_weight_exponent",
    "subtree_value_bias_factor",
    "subtree_value_bias_weight_exponent",
    "subtree_value_bias_free_prop",
    "nn_policy_temperature",
    "root_policy_temperature",
    "root_policy_temperature_early",
    "chosen_move_temperature",
    "chosen_move_temperature_early",
    "chosen_move_temperature_halflife",
    "chosen_move_temperature_only_below_prob",
    "lcb_stdevs",
    "min_visit_prop_for_lcb",
    "policy_optimism",
    "root_policy_optimism",
    "uncertainty_coeff",
    "uncertainty_exponent",
    "uncertainty_max_weight",
    "noise_prune_utility_scale",
    "noise_pruning_cap",
)
CONFIG_INTEGERS = (
    "fpu_parent_weight_by_visited_policy",
    "root_noise_enabled",
    "root_prune_useless_moves",
    "use_graph_search",
    "graph_search_rep_bound",
    "root_num_symmetries_to_sample",
    "use_lcb_for_selection",
    "use_non_buggy_lcb",
    "use_uncertainty",
    "use_noise_pruning",
)

SETTINGS_FIELDS = [
    *((name, "f8") for name in CONFIG_NUMBERS),
    *((name, "i8") for name in CONFIG_INTEGERS),
    ("randomize_symmetry", "i8"),
]


def settings_words(bots: Sequence[SearchConfig], nn_randomize: Iterable[bool]) -> NDArray[np.uint64]:
    """[bots, W]. Each bot's settings, laid out as the first W words of a WORKSPACE."""
    values = [
        (*(getattr(bot, name) for name in (*CONFIG_NUMBERS, *CONFIG_INTEGERS)), randomize)
        for bot, randomize in zip(bots, nn_randomize, strict=False)
    ]
    return np.array(values, SETTINGS_FIELDS).view(np.uint64).reshape(len(bots), -1)
