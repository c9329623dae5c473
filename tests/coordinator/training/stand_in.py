"""Steers the stand-in for KataGo's scripts."""

import json

import pytest

from katafleet import nn
from tests.support import ROOT

KATAGO = ROOT / "tests/stand_in_katago"
_NET = nn.net_bytes(nn.random_net("tiny", 1), compressed=False)


class StandIn:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        (folder / "net.bin").write_bytes(_NET)
        (folder / "journal").touch()

    def set(self, name, is_set=True):
        (self.folder / name).touch() if is_set else (self.folder / name).unlink()

    def has(self, name):
        return (self.folder / name).exists()

    def work(self, script):
        lines = map(json.loads, (self.folder / "journal").read_text().splitlines())
        return [line for line in lines if line["script"] == script]


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    monkeypatch.setenv("STAND_IN", str(tmp_path / "stand-in"))
    monkeypatch.setattr("katafleet.coordinator.training.checkout.find_gpus", list)
    return StandIn(tmp_path / "stand-in")
