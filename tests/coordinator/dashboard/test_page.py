"""The page in Chromium, on simulated fleets. `test_live.py` has it on a real one."""

import re
import shlex
import time
from contextlib import ExitStack, contextmanager

import pytest
from playwright.sync_api import expect

from katafleet.coordinator.dashboard import serve_dashboard
from katafleet.coordinator.history.archive import Archive
from katafleet.coordinator.status import RejectedNet, Totals, TrainerStatus
from tests.coordinator.dashboard.browser import open_page, tile
from tests.coordinator.dashboard.simulated import (
    MARKUP,
    dead_node,
    fleet,
    fleet_named,
    job,
    large_fleet,
    learning,
    node,
    trainer,
    worker,
)
from tests.coordinator.history.synthetic import write_history
from tests.storage.doubles import MemoryStore
from tests.support import katafleet

pytestmark = pytest.mark.slow

_A_LINE = re.compile("M.+L")
_SCROLLS_SIDEWAYS = "() => document.documentElement.scrollWidth > innerWidth"
_CUT_OFF = """() => [...document.querySelectorAll("#store, #jobs, #nodes, #jobs *, #nodes *")]
    .filter((box) => box instanceof HTMLElement && box.checkVisibility())
    .filter((box) => box.getBoundingClientRect().right > innerWidth || getComputedStyle(box).overflow !== "visible"
        && (box.scrollWidth > box.clientWidth || !box.matches(".scroll") && box.scrollHeight > box.clientHeight))
    .map((box) => box.outerHTML.slice(0, 80))"""


@contextmanager
def showing(chromium, get_status, archive=None, **options):
    with serve_dashboard("0", get_status, lambda: archive) as url, open_page(chromium, url, **options) as page:
        yield page


def test_no_nodes(chromium):
    with showing(chromium, lambda: fleet([], [job(state="waiting", workers=0)], workers_waiting=16)) as page:
        expect(page.locator("#nodes")).to_have_text("No nodes yet. The autoscaler is asked for 16 workers.")
        expect(page.locator("#jobs")).to_contain_text("waits for a worker")
        for nonsense in ("NaN", "undefined", "null", "Infinity"):
            assert nonsense not in page.content()


@pytest.mark.parametrize("width", [390, 1400])
def test_a_jobs_elo_and_gates(chromium, width):
    status = fleet([node("a")], [job(state="capped", **learning())])
    with showing(chromium, lambda: status, width=width) as page:
        for title in ("Elo by rows", "Elo by GPU-hours"):
            chart = page.locator("#learning figure", has_text=title)
            expect(chart.locator(".error-bar")).to_have_count(12)
            expect(chart.locator(".legend")).to_have_text("net-11 +995 ± 50")
        expect(page.locator("tr.gate .badge")).to_have_text(["open", "failed", "passed"])
        expect(page.locator("tr.gate").nth(1)).to_contain_text("79.5 to 100.5")
        expect(page.locator("#jobs")).to_contain_text(
            "it waits at its row cap, since its last candidate has not passed"
        )
        assert "NaN" not in page.content()
        assert not page.evaluate(_SCROLLS_SIDEWAYS)


@pytest.mark.parametrize("width", [390, 1400])
def test_a_trainer_and_its_anchor(chromium, width):
    rated = learning()
    anchor = rated["elo_curve"][1].replace(name="g170", elo=1900)
    new = TrainerStatus(state="waiting", waiting="trainer", rows_to_next_epoch=4200)
    jobs = [job(state="capped", trainer=trainer(waiting="selfplay"), anchor=anchor, **rated), job("new", trainer=new)]
    with showing(chromium, lambda: fleet([node("a")], jobs), width=width) as page:
        first, second = (page.locator(".learning", has_text=f"Training of {name}") for name in ("main", "new"))
        figures = ".trainer dd:not(.detail)"
        expect(first.locator(figures)).to_have_text(["11", "14,200", "2.346", "0.789", "2.3 nets", "selfplay"])
        expect(first).to_contain_text(re.compile(r"2\.5 min.*The dashed line is g170, at \+1,900"))
        expect(first.locator("path.anchor")).to_have_count(2)
        expect(second).to_contain_text("its trainer waits for 4,200 more rows")
        expect(page.locator("#jobs")).to_contain_text("waits for its trainer")
        assert not re.search("NaN|undefined|null", page.locator("#learning").inner_text())
        assert not page.evaluate(_SCROLLS_SIDEWAYS)


def test_a_node_dies_and_then_the_coordinator(chromium):
    nodes = [node("a"), node("b")]
    with ExitStack() as serving:
        url = serving.enter_context(serve_dashboard("0", lambda: fleet(nodes)))
        with open_page(chromium, url) as page:
            page.get_by_role("button", name="b", exact=True).press("Enter")
            expect(page.locator("tr.worker .badge")).to_have_text(["playing"] * 8)

            nodes[1] = dead_node("b")
            expect(page.locator("tr.node").first).to_contain_text("dead")
            expect(page.locator("tr.opened p").first).to_have_text("No worker is on this node.")
            expect(tile(page, "Evaluations/s")).to_have_text("160,000")
            expect(tile(page, "Nodes")).to_have_text("1")

            serving.close()
            expect(page.get_by_role("alert")).to_contain_text("The coordinator does not answer")
            expect(page.locator("tr.node")).to_have_count(2)


def test_128_nodes(chromium):
    status, store = large_fleet(), MemoryStore()
    write_history(store, [it.name for it in status.nodes], time.time(), days=0.003)
    with showing(chromium, lambda: status, Archive(store), color_scheme="dark") as page:
        rows = page.locator("tr.node")
        expect(rows).to_have_count(128)
        expect(page.locator("tr.node.slow .limit")).to_have_text(["device", "host", "upload"])
        assert [rows.nth(index).get_attribute("data-node") for index in range(3)] == [
            "node-040",
            "node-077",
            "node-101",
        ]
        expect(page.locator(".heat-row")).to_have_count(128)
        heat_height = page.locator("#past").bounding_box()["height"]
        assert (heat_height < 500, page.locator("#boards").bounding_box()["y"] - heat_height < 1400) == (True, True)
        assert page.locator("#boards .board").nth(1).locator("circle").count() == sum(
            len(row.replace(".", "")) for row in status.boards[1].rows
        )

        page.get_by_role("searchbox").fill("slow host")
        expect(rows).to_have_count(1)
        rows.click()
        expect(page.locator("tr.worker.slow")).to_have_count(8)
        expect(rows).to_contain_text("8 workers: the device waits for the host 61% of the time")
        assert page.locator("#nodes").evaluate("box => box.scrollWidth <= box.clientWidth")
        assert not page.evaluate(_SCROLLS_SIDEWAYS)


def test_names_full_of_markup_stay_text_even_on_a_phone(chromium):
    name, store, now = MARKUP + "w" * 200, MemoryStore(), time.time()
    write_history(store, [name], now, days=0.01, slow=[(name, now - 300, now - 200)])
    with showing(chromium, lambda: fleet_named(name), Archive(store), width=390) as page:
        page.locator("tr.node button").click()
        for place in (
            "#store",
            "#notices",
            "tr.job th",
            "tr.node th",
            "tr.worker",
            "#events",
            "#heat",
            ".opened .events",
        ):
            expect(page.locator(place)).to_contain_text(name)
        expect(page.locator("tr.worker .line")).to_have_attribute("d", _A_LINE)
        assert page.locator("img, main b:not(.legend b)").count() == 0
        assert not page.evaluate(_SCROLLS_SIDEWAYS)


def test_before_the_first_row_it_says_when_that_is_due(chromium):
    fresh = node("a", gpus=1, totals=Totals(evals=500_000, moves=1000))
    with showing(chromium, lambda: fleet([fresh], [job(games=0, rows=0)])) as page:
        expect(page.locator("tr.job")).to_contain_text("first rows in about 16 min")


@pytest.mark.parametrize("width", [390, 800, 1280])
def test_long_names_and_reasons_are_whole_with_no_sideways_scrolling(chromium, width):
    net, reason = "kata1-b28c512nbt-s12345678901-d5432109876", "the policy is off in row 7; " * 20 + "use another net"
    rejected = [RejectedNet(name=f"{net}7", time=0, reason=reason, stands=True)]
    name = "selfplay-of-the-large-net-on-all-board-sizes-second-try"
    nodes = [node(f"katafleet-gpu-workers-mi300x-worker-group-{end}", job=name, net=net) for end in ("x7k2p", "x7k2q")]
    with showing(chromium, lambda: fleet(nodes, [job(name, net=net, rejected_nets=rejected)]), width=width) as page:
        page.locator("tr.node").first.click()
        expect(page.locator("tr.worker")).to_have_count(8)
        expect(page.locator("tr.job .note")).to_contain_text(reason)
        assert page.evaluate(_CUT_OFF) == []
        assert not page.evaluate(_SCROLLS_SIDEWAYS)


def test_the_focus_stays_on_its_node_when_the_rows_are_sorted_again(chromium):
    nodes = [node("a"), node("b"), node("c")]
    with showing(chromium, lambda: fleet(nodes)) as page:
        page.get_by_role("button", name="c", exact=True).focus()
        for changes, order in ({"evals_per_s": 100}, "cab"), ({}, "abc"):
            nodes[2] = node("c", **changes)
            expect(page.locator("tr.node button")).to_have_text(list(order))
            expect(page.locator(":focus")).to_have_text("c")


def test_the_filter_and_an_opened_node_go_by_the_current_workers(chromium):
    workers = [worker(job="old", phase="stopped"), worker(phase="compiling", device="Instinct MI300X")]
    nodes = [node("a", gpus=4), node("b", gpus=1).model_copy(update={"workers": workers})]
    with showing(chromium, lambda: fleet(nodes)) as page:
        found = {"compiling": "b", "playing": "a", "mi300x": "b", "GPU 3": "a", "torch": "ab", "old": "", "": "ab"}
        for words, names in found.items():
            page.get_by_role("searchbox").fill(words)
            expect(page.locator("tr.node button")).to_have_text(list(names))
        page.locator("tr.node").last.click()
        expect(page.locator("tr.worker .badge")).to_have_text(["compiling"])


def test_the_idle_hint_is_a_command_that_works(chromium, tmp_path):
    idle = fleet([], [job("Trial-1", state="finished")], store=str(tmp_path / "it's a store"))
    with showing(chromium, lambda: idle) as page:
        program, *arguments = shlex.split(page.locator("#jobs code").inner_text())
    result = katafleet(*arguments)
    assert (program, result.returncode) == ("katafleet", 0), result.stderr
    assert result.stdout.startswith("submitted trial-2")
    assert (tmp_path / "it's a store").is_dir()
