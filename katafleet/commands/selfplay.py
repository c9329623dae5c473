"""`katafleet selfplay`"""

from typing import Annotated

import typer

from katafleet.commands.run import play
from katafleet.common.errors import InputError
from katafleet.common.paths import user_path
from katafleet.coordinator.jobs.options import JobOptions
from katafleet.katago_options import ConfigFiles, Overrides, add_katago_command, katago_option, katago_overrides
from katafleet.options import BackendOption, JsonOption, NoRayOption


def selfplay(
    config: ConfigFiles,
    models_dir: Annotated[
        str, katago_option("models-dir", metavar="DIR", help="The folder to watch for the newest net.")
    ],
    output_dir: Annotated[
        str, katago_option("output-dir", metavar="DIR", help="The folder for MODEL/tdata/ and MODEL/sgfs/.")
    ],
    max_games_total: Annotated[
        int | None, katago_option("max-games-total", metavar="N", min=1, help="Games to play. Default: until stopped.")
    ] = None,
    override_config: Overrides = None,
    backend: BackendOption = "auto",
    no_ray: NoRayOption = False,
    as_json: JsonOption = False,
) -> None:
    """Play selfplay as `run` does, with the flags of `katago selfplay`, for KataGo's training scripts."""
    from katafleet.coordinator.playing.run import RunOptions

    if not models_dir.startswith("s3://") and not (models_dir and user_path(models_dir).is_dir()):
        raise InputError(f"-models-dir {models_dir} is not a folder: correct it, or make it empty to play a random net")
    job = JobOptions(config, katago_overrides(override_config), model=models_dir, games=max_games_total)
    play(None, job, RunOptions(output_dir, backend, no_ray=no_ray, random_if_empty=True), as_json)


def register(app: typer.Typer) -> None:
    add_katago_command(app, selfplay)
