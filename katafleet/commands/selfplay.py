"""`katafleet selfplay`"""

from typing import Annotated

import typer

from configs.errors import InputError
from configs.system.paths import user_path
from katafleet.commands.run import play
from katafleet.options import BackendOption, NoRayOption


def selfplay(
    config: Annotated[
        list[str], typer.Option("-config", "--config", metavar="CFG", help="A KataGo .cfg file, or a preset's name.")
    ],
    models_dir: Annotated[
        str, typer.Option("-models-dir", "--models-dir", metavar="DIR", help="Watched for the newest net.")
    ],
    output_dir: Annotated[
        str, typer.Option("-output-dir", "--output-dir", metavar="DIR", help="Gets MODEL/tdata/ and MODEL/sgfs/.")
    ],
    max_games_total: Annotated[
        int | None,
        typer.Option("-max-games-total", "--max-games-total", metavar="N", min=1, help="Default: until stopped."),
    ] = None,
    override_config: Annotated[
        list[str] | None,
        typer.Option("-override-config", "--override-config", metavar="KEY=VALUE,...", help="May be repeated."),
    ] = None,
    backend: BackendOption = "auto",
    no_ray: NoRayOption = False,
) -> None:
    """`run` under the flags of `katago selfplay`, for KataGo's training scripts."""
    from configs import load_config, split_overrides
    from coordinator.run import RunRequest

    if len(config) > 1:
        raise InputError("-config is given more than once: give one file that has an @include line for each of them")
    if not models_dir.startswith("s3://") and not (models_dir and user_path(models_dir).is_dir()):
        raise InputError(f"-models-dir {models_dir} is not a folder: correct it, or make it empty to play a random net")
    overrides = [override for text in override_config or () for override in split_overrides(text)]
    request = RunRequest(
        config=load_config(config[0], overrides),
        store=output_dir,
        model=models_dir,
        random_if_empty=True,
        games=max_games_total,
        backend=backend,
        no_ray=no_ray,
    )
    play(request)


def register(app: typer.Typer) -> None:
    app.command(context_settings={"help_option_names": ["--help", "-help"]})(selfplay)
