"""`katafleet verify`"""

import json
from dataclasses import asdict
from typing import Annotated

import typer

from katafleet.options import JsonOption


def verify(
    store: Annotated[
        str, typer.Argument(metavar="STORE", help="A store, a folder that `sync` wrote, or KataGo's output folder.")
    ],
    as_json: JsonOption = False,
) -> None:
    """Check every training file and game record, and look for duplicate games."""
    from katafleet.worker.verify import verify as verify_data

    verdict = verify_data(store)
    if as_json:
        print(json.dumps(asdict(verdict), indent=2))
    else:
        print(f"{verdict.games:,} games and {verdict.rows:,} rows in {verdict.files:,} training files")
        if verdict.foreign_files:
            print(f"{verdict.foreign_files:,} files are in no commit or manifest, so their hashes are not known")
        if verdict.unpublished_files:
            print(
                f"{verdict.unpublished_files:,} more files are committed, and a worker or the job's end publishes them"
            )
        if verdict.retracted_files:
            print(f"{verdict.retracted_files:,} more files are retracted")
        if verdict.pruned_files:
            print(f"{verdict.pruned_files:,} more files are pruned")
        print("\n".join(f"problem: {problem}" for problem in verdict.problems) or "no problems, and no game twice")
    if verdict.problems:
        raise typer.Exit(1)
