"""What a job's feed does about nets that cannot play, or that the store has damaged."""

import pytest

from katafleet.configs import load_config
from katafleet.coordinator.nets.feed import NetFeed
from katafleet.nn import net_bytes, random_net
from katafleet.storage import (
    Jobs,
    JobSpec,
    announce_last_good,
    current_net,
    keys,
    open_store,
    read_net_file,
    withdraw_net,
)
from katafleet.worker.lane.status import LaneStatus, Rejection
from tests.coordinator.nets.test_sources import put

NETS = [net_bytes(random_net("tiny", seed)) for seed in range(6)]


class FedJob:
    def __init__(self, folder):
        self.store, self.models, self._time = open_store(str(folder / "store"), create=True), folder / "models", 0
        self.start("job")

    def start(self, name):
        self.job = Jobs(self.store).submit(JobSpec(name=name, config_text=load_config("quick").to_text()))
        self.feed = NetFeed(str(self.models))

    def add(self, name, data):
        self._time += 1000
        put(self.models / name / "model.bin.gz", data, self._time)

    def net(self):
        self.feed.poll()
        self.feed.announce(self.store, self.job)
        return current_net(self.store, self.job.id)

    def withdraw(self, net):
        """As a worker does."""
        withdraw_net(self.store, net, "it is bad", only_in_fp16=False)
        announce_last_good(self.store, self.job.id, None)
        self.report(net)

    def report(self, net, damaged=False):
        self.feed.note_worker(LaneStatus(rejections=(Rejection(net.name, net.sha256, "it is bad", damaged),)))

    def warnings(self):
        return [net.name for net in self.feed.rejected if net.stands]


@pytest.fixture
def fed(tmp_path):
    return FedJob(tmp_path)


def test_the_last_good_net_plays_however_many_bad_ones_come_and_in_the_next_job_too(fed):
    fed.add("older", NETS[0])
    fed.add("good", NETS[1])
    assert fed.net().name == "good"
    for number in range(2, 6):
        fed.add(f"bad-{number}", NETS[number])
        fed.withdraw(fed.net())
        assert fed.net().name == "good"
    fed.add("renamed", NETS[5])
    assert fed.net() == fed.net()
    assert (fed.net().name, fed.net().number) == ("good", 9)
    fed.start("next")
    assert (fed.net().name, fed.net().number) == ("good", 1)


def test_a_job_whose_first_net_is_bad_gets_the_one_before_it_from_the_source(fed):
    fed.add("good", NETS[0])
    fed.add("bad", NETS[1])
    fed.withdraw(fed.net())
    assert fed.net().name == "good"


def test_a_warning_stands_until_the_bad_file_is_replaced_or_removed(fed):
    fed.add("good", NETS[0])
    fed.net()
    for data in NETS[1:3]:
        fed.add("new", data)
        fed.report(fed.net())
        assert fed.warnings() == ["new"]
    assert fed.feed.rejections == 2
    fed.add("new", NETS[5])
    untried = fed.net()
    assert fed.warnings() == ["new"]
    fed.feed.note_worker(LaneStatus(net=untried.name, net_announced=untried.announced))
    assert fed.warnings() == []
    fed.add("new", NETS[3])
    assert (fed.net().name, fed.warnings()) == ("new", [])

    fed.add("newer", NETS[4])
    fed.withdraw(fed.net())
    assert (fed.net().name, fed.warnings()) == ("new", ["newer"])
    (fed.models / "newer/model.bin.gz").unlink()
    assert (fed.net().name, fed.warnings()) == ("new", [])


@pytest.mark.parametrize("damage", [lambda store, key: store.put(key, b"rot"), lambda store, key: store.delete(key)])
def test_a_damaged_net_or_announcement_is_stored_again(fed, damage):
    fed.add("first", NETS[0])
    first = fed.net()
    fed.add("second", NETS[1])
    second = fed.net()
    damage(fed.store, keys.announcement(fed.job.id, 2))
    assert current_net(fed.store, fed.job.id) == first
    damage(fed.store, keys.net(second.sha256))
    fed.report(second, damaged=True)
    assert fed.net() == second
    assert (read_net_file(fed.store, second), fed.warnings()) == (NETS[1], [])

    damage(fed.store, keys.announcement(fed.job.id, 2))
    fed.feed = NetFeed(str(fed.models))
    assert fed.net().name == "second"
