"""Untrained nets whose matches have a known end, and a quick gate for them."""

import dataclasses
import os

from katafleet import nn

GATE = {
    "numGamesPerGating": 20,
    "bSizes": 5,
    "bSizeRelProbs": 1,
    "komiAuto": "false",
    "komiMean": 0.5,
    "scoringRules": "AREA",
    "allowResignation": "false",
    "maxMovesPerGame": 20,
    "maxVisits": 2,
    "gamesInFlight": 4,
    "engineThreads": 1,
    "nnCacheSizePowerOfTwo": 8,
}
"""Added to the `gate` preset. With two visits, a net plays its policy's first choice."""


def gate_file(path, **changes):
    path.write_text("@include gate\n" + "".join(f"{key} = {value}\n" for key, value in (GATE | changes).items()))
    return path


def _with_pass_logit(name, logit):
    net = nn.random_net("tiny", 1)
    *hidden, last = net.policy.pass_layers
    layer = dataclasses.replace(hidden[-1], matrix=0 * hidden[-1].matrix, bias=0 * hidden[-1].bias + 10)
    last = dataclasses.replace(last, matrix=0 * last.matrix + logit / 10 / len(last.matrix))
    policy = dataclasses.replace(net.policy, pass_layers=(*hidden[:-1], layer, last))
    return nn.net_bytes(dataclasses.replace(net, name=name, policy=policy))


def sound_net(name):
    """All of these are equally strong, and each name gives another file."""
    return _with_pass_logit(name, -5)


def weak_net(name):
    """It only passes, and so loses every game to a sound one."""
    return _with_pass_logit(name, 30)


def put_net(folder, name, data, modified=None):
    """As KataGo's export script does: a folder, renamed into place."""
    (folder / "new.tmp").mkdir(parents=True)
    (folder / "new.tmp/model.bin.gz").write_bytes(data)
    if modified:
        os.utime(folder / "new.tmp/model.bin.gz", (modified, modified))
    (folder / "new.tmp").rename(folder / name)
