"""The page in Chromium, on simulated fleets. `test_live.py` has it on a real one."""

import re
from contextlib import ExitStack, contextmanager

from playwright.sync_api import expect

from coordinator.dashboard import serve_dashboard
from coordinator.status import Totals
from tests.coordinator.dashboard.browser import open_page, tile
from tests.coordinator.dashboard.simulated import MARKUP, dead_node, fleet, fleet_named, job, large_fleet, node

_A_LINE = re.compile("M.+L")
_SCROLLS_SIDEWAYS = "() => document.documentElement.scrollWidth > innerWidth"


@contextmanager
def showing(chromium, get_status, **options):
    with serve_dashboard("0", get_status) as url, open_page(chromium, url, **options) as page:
        yield page


def test_no_nodes(chromium):
    with showing(chromium, lambda: fleet([], [job(state="waiting", workers=0)], workers_waiting=16)) as page:
        expect(page.locator("#nodes")).to_have_text("No nodes yet. The autoscaler is asked for 16 workers.")
        expect(page.locator("#jobs")).to_contain_text("waits for a worker")
        for nonsense in ("NaN", "undefined", "null", "Infinity"):
            assert nonsense not in page.content()


def test_a_node_dies_and_then_the_coordinator(chromium):
    nodes = [node("a"), node("b")]
    with ExitStack() as serving:
        url = serving.enter_context(serve_dashboard("0", lambda: fleet(nodes)))
        with open_page(chromium, url) as page:
            page.get_by_role("button", name="b", exact=True).press("Enter")
            expect(page.locator("tr.worker .badge")).to_have_text(["playing"] * 8)

            nodes[1] = dead_node("b")
            expect(page.locator("tr.node").first).to_contain_text("dead")
            expect(page.locator("tr.opened")).to_have_text("No worker is on this node.")
            expect(tile(page, "Evaluations/s")).to_have_text("160,000")
            expect(tile(page, "Nodes")).to_have_text("1")

            serving.close()
            expect(page.get_by_role("alert")).to_contain_text("The coordinator does not answer")
            expect(page.locator("tr.node")).to_have_count(2)


def test_128_nodes(chromium):
    status = large_fleet()
    with showing(chromium, lambda: status, color_scheme="dark") as page:
        rows = page.locator("tr.node")
        expect(rows).to_have_count(128)
        expect(page.locator("tr.node.slow .limit")).to_have_text(["device", "host", "upload"])
        assert [rows.nth(index).get_attribute("data-node") for index in range(3)] == [
            "node-040",
            "node-077",
            "node-101",
        ]
        assert page.locator("#boards").bounding_box()["y"] < 1400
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
    name = MARKUP + "w" * 200
    with showing(chromium, lambda: fleet_named(name), width=390) as page:
        page.locator("tr.node button").click()
        for place in ("#store", "#notices", "tr.job th", "tr.node th", "tr.worker", "#events"):
            expect(page.locator(place)).to_contain_text(name)
        expect(page.locator("tr.worker .line")).to_have_attribute("d", _A_LINE)
        assert page.locator("img, main b:not(.legend b)").count() == 0
        assert not page.evaluate(_SCROLLS_SIDEWAYS)


def test_before_the_first_row_it_says_when_that_is_due(chromium):
    fresh = node("a", gpus=1, totals=Totals(evals=500_000, moves=1000))
    with showing(chromium, lambda: fleet([fresh], [job(games=0, rows=0)])) as page:
        expect(page.locator("tr.job")).to_contain_text("first rows in about 16 min")
