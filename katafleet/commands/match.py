"""`katafleet match`"""

import dataclasses
import json
import logging
from typing import Annotated

import typer

from katafleet.api.arguments import MAX_SEED
from katafleet.common.errors import KatafleetError
from katafleet.common.logs import log_to_file
from katafleet.common.paths import user_path
from katafleet.katago_options import ConfigFiles, Overrides, add_katago_command, katago_option, load_katago_config
from katafleet.options import BackendOption, JsonOption, NoRayOption

log = logging.getLogger(__name__)


def match(
    config: ConfigFiles,
    sgf_output_dir: Annotated[
        str,
        katago_option(
            "sgf-output-dir", metavar="DIR", help="The folder for game records. A stopped match resumes from it."
        ),
    ] = "",
    log_file: Annotated[str, katago_option("log-file", metavar="FILE", help="Also write the log to this file.")] = "",
    override_config: Overrides = None,
    seed: Annotated[
        int | None, typer.Option(metavar="N", min=0, max=MAX_SEED, help="The random seed. Default: random.")
    ] = None,
    backend: BackendOption = "auto",
    no_ray: NoRayOption = False,
    as_json: JsonOption = False,
) -> None:
    """Play bots against each other. Takes the flags of `katago match`."""
    from katafleet.coordinator.matches.specs import read_match
    from katafleet.coordinator.playing.match import play_match
    from katafleet.coordinator.playing.run import RunOptions
    from katafleet.coordinator.playing.signals import stop_request

    ready = read_match(load_katago_config(config, override_config, "match"))
    if log_file:
        log_to_file(user_path(log_file))
    if not sgf_output_dir:
        log.warning("with no -sgf-output-dir, no record is kept and a stopped match cannot resume")
    with stop_request() as stop:
        summary, snapshot = play_match(ready, RunOptions(sgf_output_dir, backend, no_ray=no_ray), stop, seed)
    if broken := snapshot.job.broken_net:
        raise KatafleetError(f"the net of {broken.name} cannot play: {broken.reason}. Give it another")
    print(json.dumps(dataclasses.asdict(summary), default=dict) if as_json else summary.text())


def register(app: typer.Typer) -> None:
    add_katago_command(app, match)
