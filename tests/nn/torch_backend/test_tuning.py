"""Tuning, on a made-up op whose tiles have known speeds and faults."""

from dataclasses import dataclass

import pytest
import torch

from katafleet.nn.torch_backend.launch import Buffer, Tile, Workspace
from katafleet.nn.torch_backend.tuning import Device, choose_tiles
from katafleet.storage import StoredPrograms, open_store

TRUNK = Buffer("trunk", (100,))
SLOW, GOOD, WRONG_ONCE, NOT_FINITE, TOO_LARGE = TILES = [Tile(rows, 32, 32, 4, 2) for rows in (1, 2, 3, 4, 5)]
SECONDS = {SLOW: 9, None: 5, GOOD: 4, WRONG_ONCE: 3, NOT_FINITE: 2, TOO_LARGE: 1}


@dataclass
class AddInPlace:
    amount: float
    tiles: list[Tile]
    writes = (TRUNK,)

    def candidates(self, vendor):
        return self.tiles

    def launch(self, space, boards, tile):
        return Addition(space[TRUNK], self.amount, tile)


@dataclass
class Addition:
    trunk: torch.Tensor
    amount: float
    tile: Tile | None

    @property
    def signature(self):
        return f"add {self.tile}"

    def run(self):
        assert self.tile != TOO_LARGE
        self.trunk += self.amount
        self.trunk[2, 50] *= {WRONG_ONCE: 1.02, NOT_FINITE: torch.nan}.get(self.tile, 1)


@pytest.fixture
def tune(tmp_path, monkeypatch):
    monkeypatch.setenv("KATAFLEET_CACHE", str(tmp_path))

    def compile_all(launches):
        return {launch.signature: MemoryError() for launch in launches if launch.tile == TOO_LARGE}

    def seconds_for(launch):
        choose.timed += 1
        launch.run()
        return SECONDS[launch.tile]

    def choose(tiles, amounts=(1, 2), name="card", shared=None, busy=False):
        choose.timed = 0
        ops = [AddInPlace(amount, tiles) for amount in amounts]
        device = Device(name, "nvidia", compile_all, seconds_for, busy)
        return choose_tiles(ops, Workspace(4, 2, torch.device("cpu")), device, shared)

    return choose


def test_a_faster_tile_cannot_win_if_one_number_is_wrong_or_it_does_not_fit(tune, caplog):
    assert tune(TILES) == [GOOD, GOOD]
    assert caplog.text.count("wrong results") == 2


def test_the_cautious_tile_stays_if_none_is_faster(tune):
    assert tune([SLOW]) == [None, None]


def test_a_new_net_of_the_same_shape_reuses_the_choice_and_another_card_does_not(tune):
    tune(TILES)
    assert tune(TILES, amounts=(3, 4)) == [GOOD, GOOD]
    assert tune.timed == 0
    tune(TILES, name="another card")
    assert tune.timed > 0


@pytest.mark.parametrize("busy", [False, True])
def test_a_new_pod_takes_the_choice_of_an_idle_device_from_the_store(tune, tmp_path, monkeypatch, busy):
    shared = StoredPrograms(open_store(str(tmp_path / "store"), create=True))
    tune(TILES, shared=shared, busy=busy)
    monkeypatch.setenv("KATAFLEET_CACHE", str(tmp_path / "another pod"))
    assert tune(TILES, shared=shared) == [GOOD, GOOD]
    assert bool(tune.timed) == busy


@pytest.mark.parametrize("text", [b"", b"\xff", b"[]", b'{"tiles": {}}', b'{"tiles": 3}'])
def test_a_damaged_choice_is_made_again(tune, tmp_path, text):
    tune(TILES)
    (path,) = (tmp_path / "tiles").iterdir()
    path.write_bytes(text)
    assert tune(TILES) == [GOOD, GOOD]
