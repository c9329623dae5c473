"""A gate's verdict."""

from hypothesis import given
from hypothesis import strategies as st

from katafleet.storage import BASELINE, CANDIDATE, GameResult, Tally, verdict
from katafleet.storage.records.results import games_to_verdict


def result(candidate_points):
    return GameResult(black=BASELINE, white=CANDIDATE, winner=None, white_points=candidate_points)


@given(st.lists(st.sampled_from([0.0, 0.5, 1.0]), min_size=1, max_size=40), st.integers(0, 20))
def test_an_early_verdict_is_that_of_all_the_games_whichever_ended_first(points, twentieths):
    planned, share = len(points), twentieths / 20
    final = "passed" if 20 * sum(points) >= twentieths * planned else "failed"
    verdicts = [verdict(Tally.of(map(result, points[:count])), planned, share) for count in range(planned + 1)]
    first = verdicts.index(final)
    assert verdicts == [None] * first + [final] * (planned + 1 - first)
    for count in range(first):
        tally, rest = Tally.of(map(result, points[:count])), planned - count
        assert count + games_to_verdict(tally, planned, share) <= first
        ends = {verdict(Tally.of(map(result, points[:count] + [each] * rest)), planned, share) for each in (0.0, 1.0)}
        assert ends == {"passed", "failed"} or count == 0  # so it could not have been given sooner
