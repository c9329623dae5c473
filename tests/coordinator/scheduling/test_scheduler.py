import itertools
from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from katafleet.coordinator.scheduling.scheduler import GROWTH_STEP, Demand, Placed, Room, accepts, make_plan

MI300X, H100 = "AMD-Instinct-MI300X-OAM", "H100"
_names = (f"w{number}" for number in itertools.count())


def placed(*pairs):
    return [Placed(next(_names), job, node) for job, node in pairs]


def settle(rooms, demands, workers=(), repack=True):
    """Carry plans out until there is nothing left to do. A stopped worker keeps its slot for one more step."""
    workers = list(workers)
    for _ in range(30):
        plan = make_plan(rooms, demands, workers, repack=repack)
        if not (plan.start or plan.stop or any(worker.leaving for worker in workers)):
            return workers, plan
        taken = Counter(worker.node for worker in workers) + Counter(node for _, node in plan.start)
        assert all(taken[room.node] <= room.slots for room in rooms)
        workers = [Placed(w.worker, w.job, w.node, w.worker in plan.stop) for w in workers if not w.leaving]
        workers += placed(*plan.start)
    raise AssertionError("the fleet keeps changing")


def by_job(workers):
    return Counter(worker.job for worker in workers)


def test_workers_are_packed_onto_few_nodes():
    workers, _ = settle([Room(name, 8) for name in "abcd"], [Demand("job", 10)])
    assert sorted(Counter(worker.node for worker in workers).values()) == [2, 8]


def test_a_job_starts_on_the_kind_of_gpu_with_the_largest_nodes_in_whatever_order_they_are_listed():
    for rooms in itertools.permutations([Room("small", 1, MI300X), Room("large", 2, H100)]):
        assert [worker.node for worker in settle(rooms, [Demand("job", 2)])[0]] == ["large", "large"]


def test_a_higher_priority_takes_slots_from_a_lower_one():
    rooms = [Room("a", 4)]
    before, _ = settle(rooms, [Demand("low", None)])
    after, _ = settle(rooms, [Demand("low", None), Demand("high", 3, priority=1)], before)
    assert by_job(after) == {"high": 3, "low": 1}
    assert len(set(before) & set(after)) == 1


def test_equal_priorities_share_evenly_and_pass_on_what_they_cannot_use():
    workers, _ = settle([Room("a", 8)], [Demand("old", None), Demand("small", 1), Demand("new", None)])
    assert by_job(workers) == {"old": 4, "small": 1, "new": 3}


def test_a_lower_limit_empties_a_whole_node():
    workers = placed(*[("job", node) for node in "abab"])
    after, _ = settle([Room("a", 2), Room("b", 2)], [Demand("job", 2)], workers, repack=False)
    assert len({worker.node for worker in after}) == 1
    assert set(after) < set(workers)


def test_scattered_workers_move_together_only_when_repacking_is_allowed():
    rooms, demands, workers = [Room("a", 2), Room("b", 2)], [Demand("job", 2)], placed(("job", "a"), ("job", "b"))
    assert settle(rooms, demands, workers, repack=False)[0] == workers
    assert len({worker.node for worker in settle(rooms, demands, workers)[0]}) == 1


def test_a_job_that_takes_any_gpu_leaves_the_rare_ones_to_a_job_that_needs_them():
    rooms = [Room("amd", 2, MI300X), Room("nvidia", 2, H100)]
    workers, _ = settle(rooms, [Demand("any", 2, priority=1), Demand("choosy", 2, accelerators=("mi300x",))])
    assert {(worker.job, worker.node) for worker in workers} == {("any", "nvidia"), ("choosy", "amd")}


def test_accelerator_names_match_whole_words():
    assert accepts(["MI300X"], MI300X)
    assert accepts(["MI300X"], "AMD_Instinct_MI300X_CPX")
    assert accepts([MI300X], MI300X)
    assert not accepts(["MI300"], MI300X)
    assert not accepts(["A10"], "A100")
    assert not accepts(["H100"], "")


def test_workers_leave_a_node_that_is_no_longer_offered():
    workers, _ = settle([Room("b", 1)], [Demand("job", 1)], placed(("job", "a")))
    assert [worker.node for worker in workers] == ["b"]


def test_work_with_no_room_is_reported_as_waiting():
    assert settle([], [Demand("job", 3)])[1].waiting == {"job": 3}
    assert settle([Room("a", 2)], [Demand("job", 3)])[1].waiting == {"job": 1}
    assert settle([Room("a", 2)], [Demand("job", 2)])[1].waiting == {}
    assert settle([], [Demand("job", None)])[1].waiting == {"job": GROWTH_STEP}


_rooms = st.lists(st.tuples(st.integers(0, 8), st.sampled_from([MI300X, H100])), max_size=6).map(
    lambda rooms: [Room(f"n{index}", *room) for index, room in enumerate(rooms)]
)
_demands = st.lists(
    st.tuples(st.none() | st.integers(0, 20), st.integers(0, 2), st.sampled_from([None, ("MI300X",), ("H100",)])),
    max_size=4,
).map(lambda demands: [Demand(f"j{index}", *demand) for index, demand in enumerate(demands)])


@given(_rooms, _demands, _demands)
def test_any_change_of_jobs_settles_with_limits_kept_and_no_slot_wasted(rooms, before, demands):
    workers, _ = settle(rooms, demands, settle(rooms, before)[0])
    label = {room.node: room.accelerator for room in rooms}
    taken, counts = Counter(worker.node for worker in workers), by_job(workers)
    priority = {demand.job: demand.priority for demand in demands}
    for demand in demands:
        assert demand.workers is None or counts[demand.job] <= demand.workers
        assert all(accepts(demand.accelerators, label[w.node]) for w in workers if w.job == demand.job)
        if demand.workers is None or counts[demand.job] < demand.workers:
            usable = [room for room in rooms if accepts(demand.accelerators, room.accelerator)]
            assert all(taken[room.node] == room.slots for room in usable)
            nodes = {room.node for room in usable}
            assert all(priority[worker.job] >= demand.priority for worker in workers if worker.node in nodes)
