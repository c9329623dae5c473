"""`katafleet model new|info|export`"""

import json
import logging
from pathlib import Path
from typing import Annotated

import typer

from katafleet.options import JsonOption

log = logging.getLogger("katafleet")

NetArgument = Annotated[Path, typer.Argument(metavar="NET", help="A KataGo net: .bin.gz, .bin, .txt.gz or .txt.")]
ForceOption = Annotated[bool, typer.Option("--force", help="Replace FILE if it exists.")]


def new(
    architecture: Annotated[str, typer.Argument(metavar="ARCH", help="Such as tiny, b6c96 or b18c384nbt.")],
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Where to write it, such as model.bin.gz.")],
    seed: Annotated[int, typer.Option("--seed", metavar="N", help="The same seed gives the same net.")] = 0,
    force: ForceOption = False,
) -> None:
    """Write a randomly initialised net in KataGo's format."""
    from nn import random_net, write_net

    net = random_net(architecture, seed)
    write_net(net, file, overwrite=force)
    log.info("wrote %s to %s", net.name, file)


def info(net: NetArgument, as_json: JsonOption = False) -> None:
    """Check a net file and describe it."""
    from nn import read_net
    from nn.model.summary import summarise, summary_text

    summary = summarise(read_net(net))
    print(json.dumps(summary) if as_json else summary_text(summary))


def export(
    net: NetArgument,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Where to write it, such as model.onnx.")],
    size: Annotated[int, typer.Option("--size", metavar="N", min=2, max=19, help="The longest board side.")] = 19,
    half: Annotated[bool, typer.Option("--fp16", help="The FP16 graph that MIGraphX runs.")] = False,
    force: ForceOption = False,
) -> None:
    """Write a net's ONNX graph."""
    from nn import read_net
    from nn.files import write_user_file
    from nn.graph.onnx_graph import export_graph
    from nn.graph.onnx_layers import GraphStyle
    from nn.precision import Precision

    style = GraphStyle(size, precision=Precision.FP16 if half else Precision.FP32)
    write_user_file(file, export_graph(read_net(net), style), overwrite=force)
    log.info("wrote %s", file)


def register(app: typer.Typer) -> None:
    group = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Make, describe and export nets.")
    for command in (new, info, export):
        group.command()(command)
    app.add_typer(group, name="model")
