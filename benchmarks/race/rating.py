"""Rates a run's nets in one match, on a scale whose 0 is the reference net at the same visits."""

from itertools import pairwise

from benchmarks.race.playing import katafleet_json
from katafleet.coordinator.ratings.elo import fit_elo
from katafleet.coordinator.ratings.results import gather_results

VISITS = 100
REFERENCE_VISITS = (1, 10, VISITS)
POINTS = 11
LAST_NET_ROUNDS = 4
"""The last net, and the references among themselves, play this many times as often as the earlier nets."""
PRIOR_GAMES = 0.01


def checkpoints(nets):
    """Return the first net, and the newest one at each of `POINTS` times up to the last.

    The early times are closer together. Those nets gain the most, and a clean sweep does not say by how much.
    """
    steps = [nets[-1][0] * (step / POINTS) ** 1.5 for step in range(1, POINTS + 1)]
    return sorted({max((net for net in nets if net[0] <= seconds), default=nets[0]) for seconds in (0, *steps)})


def rate(nets, reference, folder, side, games, backend):
    """Return each checkpoint's Elo with one standard error, and the last one's scores against the references."""
    bots = [(f"{seconds:.1f} s", path, VISITS) for seconds, path in nets]
    bots += [(f"reference at {visits}", reference.resolve(), visits) for visits in REFERENCE_VISITS]
    last, references = len(nets) - 1, range(len(nets), len(bots))
    pairs = [*pairwise(range(len(nets)))]
    pairs += [(net, references[0]) for net in range(len(nets) // 2, last)]
    pairs += [*((last, it) for it in references), *pairwise(references)] * LAST_NET_ROUNDS
    lines = ["@include match", f"bSizes = {side}", f"numBots = {len(bots)}", "includeBots = 0"]
    lines += [f"numGamesTotal = {games * len(pairs)}", "extraPairs = " + ",".join(f"{a}-{b}" for a, b in pairs)]
    for number, (name, path, visits) in enumerate(bots):
        lines += [f"botName{number} = {name}", f'nnModelFile{number} = "{path}"', f"maxVisits{number} = {visits}"]
    (folder / "match.cfg").write_text("\n".join(lines))
    played = ["-sgf-output-dir", folder / "match", "--no-ray", "--backend", backend]
    katafleet_json("match", "-config", folder / "match.cfg", *played)

    pairings = list(gather_results([str(folder / "match")], None).pairings.values())
    fit, names = fit_elo(pairings, prior_games=PRIOR_GAMES), [name for name, _, _ in bots]

    def elo(name):
        difference = fit.difference(name, names[-1])
        return {"elo": round(difference.elo), "error": round(difference.error)}

    def score(name):
        games = [it for it in pairings if {it.black, it.white} == {names[last], name}]
        points = sum(it.games - it.black_points if it.black == name else it.black_points for it in games)
        return {"last_net_points": points, "games": sum(it.games for it in games)}

    return {
        "curve": [{"seconds": round(seconds, 1), **elo(name)} for (seconds, _), name in zip(nets, names, strict=False)],
        "references": [{"visits": bots[it][2], **elo(names[it]), **score(names[it])} for it in references],
    }
