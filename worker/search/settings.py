"""The search settings that kernels read, each as `workspace.<name>`."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from katafleet.configs.schema.search import SearchConfig
from katafleet.worker.kernel_records import Float64, Int64, KernelRecord


class ConfigSettings(KernelRecord):
    """Copies of the `SearchConfig` fields with the same names, which are explained there.

    Settings are copied as 64-bit words, so every field is a Float64 or an Int64. A flag is 0 or 1.
    """

    win_loss_utility_factor: Float64
    static_score_utility_factor: Float64
    dynamic_score_utility_factor: Float64
    dynamic_score_center_zero_weight: Float64
    dynamic_score_center_scale: Float64
    cpuct_exploration: Float64
    cpuct_exploration_log: Float64
    cpuct_exploration_base: Float64
    cpuct_utility_stdev_prior: Float64
    cpuct_utility_stdev_prior_weight: Float64
    cpuct_utility_stdev_scale: Float64
    fpu_reduction_max: Float64
    fpu_loss_prop: Float64
    fpu_parent_weight: Float64
    fpu_parent_weight_by_visited_policy_pow: Float64
    root_fpu_reduction_max: Float64
    root_fpu_loss_prop: Float64
    root_desired_per_child_visits_coeff: Float64
    root_dirichlet_noise_total_concentration: Float64
    root_dirichlet_noise_weight: Float64
    root_ending_bonus_points: Float64
    chosen_move_subtract: Float64
    chosen_move_prune: Float64
    value_weight_exponent: Float64
    subtree_value_bias_factor: Float64
    subtree_value_bias_weight_exponent: Float64
    subtree_value_bias_free_prop: Float64
    nn_policy_temperature: Float64
    root_policy_temperature: Float64
    root_policy_temperature_early: Float64
    chosen_move_temperature: Float64
    chosen_move_temperature_early: Float64
    chosen_move_temperature_halflife: Float64
    chosen_move_temperature_only_below_prob: Float64
    lcb_stdevs: Float64
    min_visit_prop_for_lcb: Float64
    policy_optimism: Float64
    root_policy_optimism: Float64
    uncertainty_coeff: Float64
    uncertainty_exponent: Float64
    uncertainty_max_weight: Float64
    noise_prune_utility_scale: Float64
    noise_pruning_cap: Float64

    fpu_parent_weight_by_visited_policy: Int64
    root_noise_enabled: Int64
    root_gumbel_moves: Int64
    root_prune_useless_moves: Int64
    use_graph_search: Int64
    graph_search_rep_bound: Int64
    root_num_symmetries_to_sample: Int64
    use_lcb_for_selection: Int64
    use_non_buggy_lcb: Int64
    use_uncertainty: Int64
    use_noise_pruning: Int64


class Settings(ConfigSettings):
    """All of one bot's settings. They are the first fields of a `Workspace`."""

    randomize_symmetry: Int64
    """1 if evaluations use a random symmetry (`nnRandomize`), and 0 if they use symmetry 0."""


def settings_words(bots: Sequence[SearchConfig], nn_randomize: Iterable[bool]) -> NDArray[np.uint64]:
    """Return each bot's `Settings` record as raw words, in an array [bots, words in a Settings]."""
    values = [
        (*(getattr(bot, name) for name in ConfigSettings.field_names), randomize)
        for bot, randomize in zip(bots, nn_randomize, strict=False)
    ]
    return np.array(values, Settings.dtype).view(np.uint64).reshape(len(bots), -1)
