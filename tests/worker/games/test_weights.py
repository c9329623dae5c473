import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from katafleet.configs.schema.play import PlayConfig
from katafleet.worker.games.targets import SUMMARY
from katafleet.worker.games.weights import look_ahead, turn_weights

WHITE_WINS = np.array([1.0, 0.0, 0.0])


def turns(weights, policy_surprises=0.0, search_wins=0.5, net_wins=0.5):
    summaries = np.zeros(len(weights), SUMMARY)
    summaries["weight"] = weights
    summaries["search_statistics"][:, 0] = policy_surprises
    for name, wins in (("white_values", search_wins), ("white_root_net_values", net_wins)):
        summaries[name][:, 0], summaries[name][:, 1] = wins, 1 - np.asarray(wins)
    return summaries


def test_looking_ahead_blends_each_turn_with_the_rest():
    blends = look_ahead(np.array([[0.0], [4.0], [8.0]]), np.array([0.0, 1.0]))
    assert blends[:, :, 0].tolist() == [[0, 3], [4, 6], [8, 8]]


def test_a_cheap_turn_earns_weight_only_for_surprise_well_above_the_mean():
    weights = turn_weights(
        turns([1, 1, 0, 0], [1, 3, 2.9, 7]), WHITE_WINS, 81, PlayConfig(policy_surprise_data_weight=0.5)
    )
    assert weights == pytest.approx([0.5 + 1 / 8, 0.5 + 3 / 8, 0, 4 / 8])


def test_value_surprise_is_measured_against_later_turns_or_the_search_itself():
    summaries = turns([1, 1], search_wins=[0.9, 0.5], net_wins=[0.5, 0.5])
    own = PlayConfig(value_surprise_data_weight=1, use_search_value_surprise=True)
    assert turn_weights(summaries, WHITE_WINS, 125, own) == pytest.approx([2, 0])

    # On 125 points a turn carries 2/3 of the next one's blend, so both come to 5/6 or near it.
    surprises = np.array([p * math.log(2 * p) + (1 - p) * math.log(2 - 2 * p) for p in (0.3 + 5 / 9, 5 / 6)])
    later = turn_weights(summaries, WHITE_WINS, 125, PlayConfig(value_surprise_data_weight=1))
    assert later == pytest.approx(2 * surprises / surprises.sum(), abs=1e-5)


def test_a_game_that_was_never_in_doubt_keeps_its_weights():
    summaries = turns([1, 1], search_wins=1.0, net_wins=[1.0, 0.9999])
    assert turn_weights(summaries, WHITE_WINS, 81, PlayConfig(value_surprise_data_weight=1)) == pytest.approx(
        [1, 1], abs=0.01
    )


@given(
    st.lists(st.tuples(st.sampled_from([0, 0.25, 1]), st.floats(0.01, 9), st.floats(0, 1), st.floats(0, 1)), min_size=1)
)
def test_weight_is_moved_but_neither_made_nor_lost(rows):
    summaries = turns(*zip(*rows, strict=True))
    play = PlayConfig(policy_surprise_data_weight=0.6, value_surprise_data_weight=0.4)
    weights = turn_weights(summaries, WHITE_WINS, 81, play)
    assert weights.min() >= 0
    assert weights.sum() == pytest.approx(summaries["weight"].sum())
