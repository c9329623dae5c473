"""What real coordinators record on a fake clock, as the page, `katafleet status` and the API give it afterwards."""

import json
import logging
import re
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

import katafleet
from katafleet.common import clock
from katafleet.coordinator.dashboard import serve_dashboard
from katafleet.coordinator.reporting.store_reading import StoreReader
from katafleet.storage import StoreUnavailable
from tests.coordinator.dashboard.browser import chromium, open_page  # noqa: F401
from tests.match_nets import gate_file, put_net, sound_net
from tests.support import in_process

QUIET = {"gamesInFlight": 30, "commitSeconds": 60, "storePollSeconds": 5}


@pytest.fixture
def serve(fake_fleet, caplog):
    """Starts a coordinator that hears the log, in place of the one before, which is killed if it still runs."""
    caplog.set_level(logging.INFO, "katafleet")
    with ExitStack() as running:

        def start():
            running.close()
            serving = fake_fleet.serve()
            running.enter_context(serving.events.listening())
            running.callback(serving.kill)
            fake_fleet.until(lambda: serving.coordinator._leads and not serving.coordinator.status().starting)
            return serving

        yield start


def texts(fake_fleet, kind, **options):
    return [event.text for event in katafleet.events(fake_fleet.url, **options) if event.kind == kind]


@pytest.fixture
def last_night(fake_fleet, serve, fake_clock):
    """Of three nodes, node1 was slow for two minutes. That was six hours and one coordinator ago."""
    for _ in range(3):
        fake_fleet.cluster.add_node()
    fake_fleet.submit("main", QUIET)
    serving = serve()
    clock.sleep(60)
    speed_up = fake_fleet.cluster.actors("node1")[0].slow_down()
    clock.sleep(130)
    speed_up()
    clock.sleep(60)
    katafleet.pause(fake_fleet.url, "main")
    fake_fleet.until(lambda: not fake_fleet.cluster.actors())
    serving.stop()
    fake_clock.seconds += 6 * 3600
    return serve()


def test_a_slow_spell_is_found_on_its_node_after_a_restart(fake_fleet, last_night):
    history = katafleet.history(fake_fleet.url, since="12h")
    assert [(node.name, "slow" in node.trouble) for node in history.nodes] == [
        ("node1", True),
        ("node0", False),
        ("node2", False),
    ]
    (node,) = katafleet.history(fake_fleet.url, since="7h", until="5h", node="node1").nodes
    assert node.summary.slow_seconds == pytest.approx(135, abs=15)
    assert (node.summary.limit, node.summary.failures, [device.name for device in node.devices]) == ("device", 0, ["0"])
    began, ended = (event for event in node.events if event.kind != "message")
    assert (began.kind, ended.kind) == ("slow", "recovery")
    assert ended.seconds == round(ended.time - began.time) == pytest.approx(node.summary.slow_seconds, abs=3)
    assert re.match(r"node1 is at full speed again. It was slow for 2 min: GPU 0 at 2\d% \(", ended.text)

    shown = in_process("status", "--store", fake_fleet.url, "--since", "12h").stdout
    assert re.search(r"^node1 .*\|\.?S.*slow for 2 min$", shown, re.MULTILINE)
    as_json = in_process(
        "status", "--store", fake_fleet.url, "--since", "7h", "--until", "5h", "--node", "node1", "--json"
    )
    assert json.loads(as_json.stdout)["nodes"] == [node.model_dump()]
    lines = in_process("log", "--store", fake_fleet.url).stdout.splitlines()
    assert all(re.match(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d[+-]\d{4}: ", line) for line in lines)
    assert sum("warning: node1 is slow" in line for line in lines) == 1
    for flags, remedy in (
        (["--node", "node7"], "such as 'node1'"),
        (["--since", "yesterday"], "or an age such as 36h"),
        (["--since", "1h", "--watch"], "leave it out"),
    ):
        refused = in_process("status", "--store", fake_fleet.url, *flags)
        assert (refused.returncode, remedy in refused.stderr) == (2, True)


@pytest.mark.slow
def test_the_page_finds_it_too(chromium, fake_fleet, last_night):  # noqa: F811
    clock.sleep(20)
    coordinator = last_night.coordinator
    status = StoreReader(fake_fleet.store).read().status(clock.now(), coordinator.status())
    with serve_dashboard("0", lambda: status, lambda: coordinator.archive) as url, open_page(chromium, url) as page:
        rows = page.locator("#heat > .heat .heat-row")
        expect(rows).to_have_text(["node0", "node1", "node2"])
        expect(rows.locator(".trouble")).to_have_count(0)
        page.get_by_role("button", name="24 h").click()
        expect(rows).to_have_text(["node1", "node0", "node2"])
        expect(rows.filter(has=page.locator(".trouble"))).to_have_text(["node1"])
        expect(page.locator("#heat > .heat .marks .start")).to_have_count(2)

        rows.first.click()
        page.reload()  # the address keeps the view
        node = page.locator("#heat .node-history")
        expect(node.locator(".summary")).to_contain_text("slow for 2 min, limited by device")
        expect(node.locator(".events")).to_contain_text("node1 is at full speed again. It was slow for 2 min")
        spell, strip, plot = (
            it.bounding_box() for it in (rows.locator(".trouble"), rows.first.locator("svg"), node.locator(".plot"))
        )
        node.locator(".plot").hover(
            position={"x": (spell["x"] + 1 - strip["x"]) / strip["width"] * plot["width"], "y": 20}
        )
        expect(node.locator(".readout")).to_contain_text(re.compile(r"\d\d:\d\d:\d\d · slow · .* limited by device"))
        expect(node.locator(".legend")).to_have_text(
            [re.compile(r"evals/s1\d\d$"), re.compile(r"peers' median[23]\d\d$")]
        )
        page.set_viewport_size({"width": 390, "height": 900})
        assert not page.evaluate("document.documentElement.scrollWidth > innerWidth")


def test_silence_a_failure_and_an_outage_are_recorded(fake_fleet, serve, monkeypatch):
    fake_fleet.cluster.add_node(gpus=2)
    fake_fleet.submit("main", QUIET)
    serving = serve()
    clock.sleep(10)
    first, second = fake_fleet.cluster.actors()

    def refuse(key, data, put=fake_fleet.store.put):
        if "/history/" in key:
            raise StoreUnavailable("no space is left")
        put(key, data)

    with monkeypatch.context() as patch:
        patch.setattr(fake_fleet.store, "put", refuse)
        first.is_frozen = True
        clock.sleep(40)
        first.is_frozen = False
        second.kill()
        clock.sleep(40)
    serving.stop()
    (node,) = katafleet.history(fake_fleet.url, since="15m", node="node0").nodes
    assert [(it.summary.silent_seconds > 20, it.summary.failures) for it in (node, *node.devices)] == [
        (True, 1),
        (True, 0),
        (False, 1),
    ]
    assert [len(texts(fake_fleet, kind, node="node0")) for kind in ("silent", "failure")] == [1, 1]
    failure, silence = sorted(texts(fake_fleet, "recovery"))
    assert re.fullmatch(r"node0 GPU 1 is playing again, \d+ s after it failed", failure)
    assert re.fullmatch(r"node0 answers again. It was silent for (3[89]|4\d) s: no report from GPU 0", silence)


def test_changes_and_retractions_have_their_true_times_even_with_no_coordinator(fake_fleet, serve):
    fake_fleet.cluster.add_node()
    fake_fleet.submit("main")
    serving, times = serve(), []

    def change(**options):
        times.append(clock.now())
        katafleet.change(fake_fleet.url, "main", **options)
        clock.sleep(20)

    change(overrides=["maxVisits=77"])
    serving.kill()
    change(overrides=["maxVisits=88"], gpus=2)
    katafleet.retract(fake_fleet.url, yes=True, job="main")
    serve()
    serve().stop()
    changes = [event for event in katafleet.events(fake_fleet.url) if event.kind == "change"]
    assert [event.time for event in changes] == times
    assert changes[1].text == "main changes maxVisits from 77 to 88; --gpus from not set to 2"
    assert texts(fake_fleet, "retraction") == ["data is retracted: --job main"]
    marks = katafleet.history(fake_fleet.url).marks
    assert {mark.kind: mark.count for mark in marks if mark.kind != "start"}.keys() == {"change", "retraction"}


@pytest.mark.slow
def test_a_gates_verdict_is_one_event_however_often_serve_restarts(chromium, fake_fleet, serve, tmp_path):  # noqa: F811
    fake_fleet.cluster.add_node()
    put_net(models := tmp_path / "models", "first", sound_net("first"), clock.now() - 100)
    gate, overrides = gate_file(tmp_path / "gate.cfg", numGamesPerGating=4), ["gamesInFlight=4", "modelPollSeconds=1"]
    katafleet.submit(fake_fleet.url, "main", config="quick", overrides=overrides, model=models, gate=gate)
    serving = serve()
    clock.sleep(10)
    put_net(models, "second", sound_net("second"), clock.now() - 10)
    fake_fleet.until(lambda: clock.sleep(5) or len(texts(fake_fleet, "net")) == 2)
    serving.stop()
    clock.sleep(100)
    coordinator = serve().coordinator
    clock.sleep(10)

    status = StoreReader(fake_fleet.store).read().status(clock.now(), coordinator.status())
    for events in (status.events, katafleet.events(fake_fleet.url)):
        assert [it.time for it in events if "passed its gate" in it.text] == [
            fake_fleet.jobs.find("main/gate-1").changed
        ]
    with serve_dashboard("0", lambda: status, lambda: coordinator.archive) as url, open_page(chromium, url) as page:
        expect(page.locator("#heat .marks .net")).to_have_count(2)
        expect(page.locator("#events li", has_text="second passed its gate")).to_have_count(1)
        expect(page.locator("#events li").first).not_to_contain_text("passed its gate")
