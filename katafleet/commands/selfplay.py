"""`katafleet selfplay`"""

from typing import Annotated

import typer

from katafleet.commands.run import play
from katafleet.common.errors import InputError
from katafleet.common.paths import user_path
from katafleet.katago_options import ConfigFiles, Overrides, add_katago_command, katago_option, load_katago_config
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
    from katafleet.coordinator.run import RunRequest

    if not models_dir.startswith("s3://") and not (models_dir and user_path(models_dir).is_dir()):
        raise InputError(f"-models-dir {models_dir} is not a folder: correct it, or make it empty to play a random net")
    request = RunRequest(
        config=load_katago_config(config, override_config, "selfplay"),
        store=output_dir,
        model=models_dir,
        random_if_empty=True,
        games=max_games_total,
        backend=backend,
        no_ray=no_ray,
    )
    play(request, as_json)


def register(app: typer.Typer) -> None:
    add_katago_command(app, selfplay)
