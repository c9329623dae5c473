"""MIGraphX's tuning results: a JSON list of [problem, solution], which spares later compiles the timing of kernels."""

import json
from contextlib import suppress

NO_PROBLEMS = b"[]"


def merged_problems(*files: bytes | None) -> bytes:
    """Merge files of tuning results. Later files take precedence, and corrupt ones count as empty.

    Null solutions are dropped, since they would make MIGraphX skip the operator. Newer releases write one pair of
    [device, its results], which is replaced as a whole.
    """
    solutions: dict[str, object] = {}
    for file in filter(None, files):
        with suppress(ValueError, TypeError, RecursionError):
            pairs = [(problem, solution) for problem, solution in json.loads(file) if isinstance(problem, dict)]
            solutions |= {json.dumps(pair[0], sort_keys=True): pair for pair in pairs if pair[1] is not None}
    return json.dumps(list(solutions.values())).encode()
