"""`katafleet model new|info|export|publish`"""

import json
import logging
import signal
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from katafleet.common.errors import InputError
from katafleet.common.logs import stamp_stderr
from katafleet.options import JsonOption

if TYPE_CHECKING:
    from katafleet.coordinator.nets.publishing import Published

log = logging.getLogger("katafleet")

NetArgument = Annotated[Path, typer.Argument(metavar="NET", help="A KataGo net: .bin.gz, .bin, .txt.gz or .txt.")]
ForceOption = Annotated[bool, typer.Option("--force", help="Replace FILE if it exists.")]


def new(
    architecture: Annotated[
        str, typer.Argument(metavar="ARCH", help="An architecture, such as tiny, b6c96 or b18c384nbt.")
    ],
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Where to write it, such as model.bin.gz.")],
    seed: Annotated[int, typer.Option("--seed", metavar="N", help="The same seed gives the same net.")] = 0,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Write a randomly initialised net in KataGo's format."""
    from katafleet.nn import random_net, write_net

    net = random_net(architecture, seed)
    write_net(net, file, overwrite=force)
    log.info("wrote %s to %s", net.name, file)
    if as_json:
        print(json.dumps({"name": net.name, "file": str(file)}))


def info(net: NetArgument, as_json: JsonOption = False) -> None:
    """Check a net file and describe it."""
    from katafleet.nn import read_net
    from katafleet.nn.model.summary import summarise, summary_text

    summary = summarise(read_net(net))
    print(json.dumps(summary) if as_json else summary_text(summary))


def export(
    net: NetArgument,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Where to write it, such as model.onnx.")],
    size: Annotated[int, typer.Option("--size", metavar="N", min=2, max=19, help="The longest board side.")] = 19,
    half: Annotated[bool, typer.Option("--fp16", help="Export the FP16 graph that MIGraphX runs.")] = False,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Export a net as an ONNX graph."""
    from katafleet.nn import read_net
    from katafleet.nn.files import write_user_file
    from katafleet.nn.graph.onnx_graph import export_graph
    from katafleet.nn.graph.onnx_layers import GraphStyle
    from katafleet.nn.precision import Precision

    style = GraphStyle(size, precision=Precision.FP16 if half else Precision.FP32)
    write_user_file(file, export_graph(read_net(net), style), overwrite=force)
    log.info("wrote %s", file)
    if as_json:
        print(json.dumps({"file": str(file)}))


def publish(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="Where the trainer puts its nets.")],
    destination: Annotated[str, typer.Argument(metavar="DEST", help="The job's --model: a folder or s3:// prefix.")],
    watch: Annotated[bool, typer.Option("--watch", help="Keep uploading new nets until stopped.")] = False,
    interval: Annotated[
        float, typer.Option(metavar="SECONDS", min=0.05, max=86_400, help="The pause between passes of --watch.")
    ] = 5.0,
    as_json: JsonOption = False,
) -> None:
    """Upload a trainer's nets to a model source in order, so that jobs play only the newest."""
    from katafleet.coordinator.nets.publishing import Publisher
    from katafleet.storage.watching import passes

    publisher = Publisher(folder, destination)
    if watch:
        stamp_stderr()
        with suppress(KeyboardInterrupt):
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            for number, report in enumerate(passes(publisher.publish, lambda: interval)):
                if report.uploaded or report.problems or not number:
                    _show_published(report, destination, as_json)
        return
    _show_published(report := publisher.publish(), destination, as_json)
    if report.newest is None:
        raise InputError(f"there is no sound net in {folder}: add a .bin.gz, .bin or .txt.gz")
    if report.problems:
        raise typer.Exit(1)


def _show_published(report: "Published", destination: str, as_json: bool) -> None:
    for problem in report.problems:
        log.warning("not uploaded: %s", problem)
    text = f"uploaded {len(report.uploaded):,} nets to {destination}; the newest is {report.newest or 'yet to come'}"
    print(json.dumps(asdict(report)) if as_json else text, flush=True)


def register(app: typer.Typer) -> None:
    group = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Make, describe, export and publish nets.")
    for command in (new, info, export, publish):
        group.command()(command)
    app.add_typer(group, name="model")
