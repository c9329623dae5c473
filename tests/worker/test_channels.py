"""Checks the declaration of a row's channels against the nets' inputs and the manual."""

from katafleet.nn.batch import GLOBALS, PLANES
from katafleet.worker import channels
from katafleet.worker.channels import CHANNELS, WIDTHS
from katafleet.worker.go import SIDE
from tests.support import ROOT


def table(array):
    lines = [f"| `{array}` | Name | Content |", "|---|---|---|"]
    for name, channel in CHANNELS.items():
        if channel.array == array:
            last = f"-{channel.first + channel.width - 1}" if channel.width > 1 else ""
            lines.append(f"| {channel.first}{last} | `{name}` | {channel.meaning} |")
    return "\n".join(lines) + "\n\n"


def test_every_channel_is_declared_once_and_in_order():
    for array, width in WIDTHS.items():
        declared = [channel for channel in CHANNELS.values() if channel.array == array]
        assert [at for one in declared for at in range(one.first, one.first + one.width)] == list(range(width))
        if array in (channels.INPUTS, channels.TARGETS):
            assert all(len(channel.ranges) == channel.width for channel in declared)


def test_the_inputs_are_those_of_the_nets_and_the_board():
    assert (WIDTHS[channels.PLANES], WIDTHS[channels.INPUTS], channels.MAX_SIDE) == (PLANES, GLOBALS, SIDE)


def test_the_manual_lists_the_channels_as_declared():
    tables = "".join(map(table, WIDTHS))
    assert tables in (ROOT / "docs/data.md").read_text(), f"docs/data.md should have:\n{tables}"
