"""`rate`: computes each player's Elo, and lists the players with the strongest first."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from katafleet.common.errors import InputError
from katafleet.common.tables import plain_table
from katafleet.coordinator.ratings.elo import PRIOR_GAMES, check_prior, fit_elo, groups
from katafleet.coordinator.ratings.results import Results, gather_results

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PlayerRating:
    """One player's rating. Each error is one standard error."""

    name: str
    elo: float
    """The rating, on a scale where the mean of all players is near 0."""
    error: float
    """The error of `elo`, treating the other players' ratings as known."""
    games: int
    points: float
    """A win is one point, and a game with no winner is half a point."""
    lead: float | None
    """The Elo lead over the next player, or None for the last."""
    lead_error: float | None


@dataclass(frozen=True)
class Ratings:
    """The result of `rate`, as `--json` prints it."""

    players: list[PlayerRating]
    games: int
    """The games that were rated."""
    unread_records: int
    """The records that were left out because they are damaged, or lack a player or a result."""
    unknown_results: int
    """How many of the unread records name both players, but have no result or one that is not understood."""
    games_against_self: int
    """The games that were left out because one player had both colours."""
    black_advantage: float | None
    """Black's advantage in Elo, or None if it was not fitted."""
    black_advantage_error: float | None

    def text(self) -> str:
        def amount(elo: float | None, error: float | None) -> str:
            return "-" if elo is None else f"{elo:+.1f} +/- {error:.1f}"

        rows = [
            (
                it.name,
                amount(it.elo, it.error),
                f"{it.games:,}",
                f"{it.points / it.games:.1%}",
                amount(it.lead, it.lead_error),
            )
            for it in self.players
        ]
        lines = [plain_table(("PLAYER", "ELO", "GAMES", "SCORE", "LEAD OVER THE NEXT"), rows)]
        if self.black_advantage is not None:
            lines.append(f"playing Black is worth {amount(self.black_advantage, self.black_advantage_error)}")
        return "\n".join([*lines, f"{self.games:,} games{_left_out(self)}; +/- is one standard error"])


def _left_out(counts: Ratings | Results) -> str:
    reasons = {
        "with no known result": counts.unknown_results,
        "unreadable": counts.unread_records - counts.unknown_results,
        "of a player against itself": counts.games_against_self,
    }
    listed = ", ".join(f"{count:,} {reason}" for reason, count in reasons.items() if count)
    return listed and f" (left out: {listed})"


def rate_players(
    sources: Sequence[str], job: str | None = None, prior_games: float = PRIOR_GAMES, black_advantage: bool = False
) -> Ratings:
    """Rate the players of all the games in `sources`, which are stores, or folders or files of SGF records."""
    check_prior(prior_games)
    results = gather_results(sources, job)
    if not (pairings := list(results.pairings.values())):
        raise InputError(
            f"there is no finished game between two players in {', '.join(sources)}{_left_out(results)}: play a match, "
            "or submit a job with --gate or --rate"
        )
    if len(linked := groups(pairings)) > 1:
        log.warning("no games link %r with %r, so their ratings cannot be compared", min(linked[0]), min(linked[1]))
    fit = fit_elo(pairings, prior_games=prior_games, first_player_advantage=black_advantage)
    games, points = dict.fromkeys(fit.players, 0), dict.fromkeys(fit.players, 0.0)
    for black, white, count, black_points in pairings:
        for name, earned in ((black, black_points), (white, count - black_points)):
            games[name] += int(count)
            points[name] += earned
    names = sorted(fit.players, key=lambda name: -fit.rating(name).elo)
    leads = [*map(fit.difference, names, names[1:]), (None, None)]
    players = [
        PlayerRating(name, *fit.rating(name), games[name], points[name], *lead)
        for name, lead in zip(names, leads, strict=True)
    ]
    left_out = results.unread_records, results.unknown_results, results.games_against_self
    return Ratings(players, sum(games.values()) // 2, *left_out, *(fit.black_advantage or (None, None)))
