"""`katafleet gatekeeper`"""

import contextlib
import logging
from typing import Annotated

import typer

from katafleet.common.logs import FILE_ONLY, log_to_file, new_log_name
from katafleet.coordinator.jobs.options import GATE_WIN_PROP
from katafleet.katago_options import ConfigFiles, Overrides, add_katago_command, katago_option, load_katago_config
from katafleet.options import BackendOption, NoRayOption

log = logging.getLogger(__name__)


def gatekeeper(
    config: ConfigFiles,
    test_models_dir: Annotated[
        str, katago_option("test-models-dir", metavar="DIR", help="The folder to watch for candidate nets.")
    ],
    accepted_models_dir: Annotated[
        str,
        katago_option(
            "accepted-models-dir", metavar="DIR", help="The folder for nets that pass. Its newest net is the baseline."
        ),
    ],
    rejected_models_dir: Annotated[
        str, katago_option("rejected-models-dir", metavar="DIR", help="The folder for nets that fail.")
    ],
    sgf_output_dir: Annotated[
        str, katago_option("sgf-output-dir", metavar="DIR", help="The folder for game records and the log.")
    ],
    selfplay_dir: Annotated[
        str,
        katago_option("selfplay-dir", metavar="DIR", help="Create empty data folders here for each net that passes."),
    ] = "",
    required_candidate_win_prop: Annotated[
        float, katago_option("required-candidate-win-prop", metavar="P", help="The share of the points needed to pass.")
    ] = GATE_WIN_PROP,
    no_autoreject_old_models: Annotated[
        bool, katago_option("no-autoreject-old-models", help="Also test candidates that are older than the baseline.")
    ] = False,
    quit_if_no_nets_to_test: Annotated[
        bool, katago_option("quit-if-no-nets-to-test", help="Exit when there is no candidate, instead of waiting.")
    ] = False,
    override_config: Overrides = None,
    backend: BackendOption = "auto",
    no_ray: NoRayOption = False,
) -> None:
    """Test new nets against the last accepted one. Takes the flags of `katago gatekeeper`."""
    from katafleet.coordinator.jobs.drafts import packed_positions
    from katafleet.coordinator.matches.specs import check_share
    from katafleet.coordinator.playing.gatekeeper import GateFolders, Gatekeeper
    from katafleet.coordinator.playing.net_folders import NetFolder
    from katafleet.coordinator.playing.run import RunOptions
    from katafleet.coordinator.playing.signals import stop_request
    from katafleet.nn.choice import check_backend_name

    loaded = load_katago_config(config, override_config, "gatekeeper")
    share = check_share("-required-candidate-win-prop", required_candidate_win_prop)
    check_backend_name(backend)
    packed_positions(loaded, is_local=True)  # so that a wrong folder is refused now, and not when a net arrives
    records = NetFolder("-sgf-output-dir", sgf_output_dir)
    folders = GateFolders(
        NetFolder("-test-models-dir", test_models_dir),
        NetFolder("-accepted-models-dir", accepted_models_dir),
        NetFolder("-rejected-models-dir", rejected_models_dir),
        NetFolder("-selfplay-dir", selfplay_dir) if selfplay_dir else None,
    )
    folders.prepare()
    records.make()
    log_to_file(records.path / new_log_name())
    where = RunOptions(str(records.path), backend, no_ray=no_ray)
    keeper = Gatekeeper(loaded, where, folders, share, rejects_old=not no_autoreject_old_models, report=_print_verdict)
    with stop_request() as stop:
        keeper.run(stop, quit_when_idle=quit_if_no_nets_to_test)


def _print_verdict(text: str) -> None:
    log.info("%s", text, extra=FILE_ONLY)
    with contextlib.suppress(OSError):  # Ctrl-C kills a `tee` first, which breaks the pipe
        print(text, flush=True)


def register(app: typer.Typer) -> None:
    add_katago_command(app, gatekeeper)
