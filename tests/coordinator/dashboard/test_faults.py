"""What the page, `katafleet status` and the JSON say as a fleet starts, pauses, fails and recovers.

The statuses come from the real coordinator on a fake clock. One page serves every test, to spare CPU time.
"""

import io
import re

import pytest
from playwright.sync_api import expect
from rich.console import Console

import katafleet
from katafleet.common import clock
from katafleet.coordinator.dashboard import serve_dashboard
from katafleet.coordinator.dashboard.overview import build_overview
from katafleet.coordinator.dashboard.terminal import render
from katafleet.coordinator.reporting.store_reading import StoreReader, StoreReading
from katafleet.coordinator.status import BotScore
from tests.coordinator.dashboard.browser import open_page, tile
from tests.coordinator.dashboard.simulated import fleet, job, learning, node, worker
from tests.match_nets import gate_file, put_net, sound_net

pytestmark = pytest.mark.slow

_OVERFLOWING = """() => [...document.querySelectorAll("html, .tile, dd, figcaption, .scroll, .opened > td > div, td")]
    .filter((box) => box.scrollWidth > box.clientWidth + 1)
    .map((box) => box.outerHTML.slice(0, 120))"""


class Screen:
    """Shows a status on the page and in a terminal of 80 columns."""

    status = fleet([])

    def show(self, status, width=1280):
        """Returns the status's overview."""
        self.status, overview = status, build_overview(status, clock.now())
        self.page.set_viewport_size({"width": width, "height": 900})
        self.page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")  # which makes it poll at once
        console = Console(file=io.StringIO(), width=80)
        console.print(render(overview))
        self.terminal = " ".join(console.file.getvalue().split())
        return overview

    def cell(self, row, label):
        return self.page.locator(f'tr.{row} [data-label="{label}"]')


@pytest.fixture(scope="module")
def screen(chromium):
    screen = Screen()
    with serve_dashboard("0", lambda: screen.status) as url, open_page(chromium, url) as screen.page:
        yield screen


class Dashboard:
    """The status that a `serve` with one GPU on each node gives its dashboard."""

    def __init__(self, fake_fleet, nodes=1):
        for _ in range(nodes):
            fake_fleet.cluster.add_node()
        self._store, self.coordinator = fake_fleet.store, fake_fleet.serve().coordinator
        fake_fleet.until(lambda: not self.coordinator.status().starting)

    def status(self):
        return StoreReader(self._store).read().status(clock.now(), self.coordinator.status())

    def overview(self):
        return build_overview(self.status(), clock.now())

    def watch(self, seconds):
        """Yields the overview four times a second."""
        for _ in range(4 * seconds):
            clock.sleep(0.25)
            yield self.overview()


def test_a_killed_worker_is_trouble_only_until_it_plays_again(screen, fake_fleet):
    dashboard, troubles = Dashboard(fake_fleet, nodes=2), screen.page.locator("#troubles")
    fake_fleet.submit("main", {"commitSeconds": 60, "storePollSeconds": 5})
    clock.sleep(15)
    fake_fleet.cluster.actors("node1")[0].kill()
    next(it for it in dashboard.watch(5) if it.nodes[0].trouble)
    screen.show(dashboard.status())
    expect(troubles).to_contain_text("1 node in trouble: node1 (the worker on GPU 0 failed 0 s ago: its process died)")
    expect(troubles).to_be_in_viewport()

    clock.sleep(300)
    words = "the worker on GPU 0 failed 5 min ago, and is playing again"
    assert [it.trouble for it in screen.show(dashboard.status()).nodes] == [None, None]
    expect(screen.cell("node", "Node").last).to_contain_text(words)
    expect(troubles).to_be_empty()
    assert f"node1: {words}" in screen.terminal

    fake_fleet.cluster.actors("node1")[0].slow_down()
    clock.sleep(30)
    assert screen.show(dashboard.status()).nodes[0].trouble == "slow"
    expect(screen.cell("node", "State")).to_have_text(["slow", "alive"])


def test_a_device_that_keeps_failing_stays_in_trouble(fake_fleet):
    dashboard = Dashboard(fake_fleet)
    fake_fleet.submit("main")
    troubles = []
    clock.sleep(10)
    for _ in range(3):
        fake_fleet.cluster.actors()[0].kill()
        clock.sleep(10)
        troubles.append(dashboard.overview().nodes[0].trouble)
    assert troubles == [None, None, "failed"]


def test_a_failure_is_over_when_the_job_plays_on_another_node(fake_fleet):
    dashboard = Dashboard(fake_fleet, nodes=2)
    fake_fleet.submit("main", max_gpus=1)
    clock.sleep(10)
    (actor,) = fake_fleet.cluster.actors()
    actor.kill()
    fake_fleet.cluster.set_state(actor.order.node, "draining")
    clock.sleep(10)
    failed = next(it for it in dashboard.overview().nodes if it.failures)
    assert (failed.trouble, "and was replaced" in failed.note) == (None, True)


def test_a_submitted_job_is_starting_and_has_no_alarm_or_estimate_until_it_has_a_speed(screen, fake_fleet):
    dashboard = Dashboard(fake_fleet, nodes=2)
    clock.sleep(1)
    fake_fleet.submit("main", games=1000)
    assert screen.show(dashboard.status()).jobs[0].waits_for is fake_fleet.status().jobs[0].waits_for is None
    expect(screen.cell("job", "State")).to_have_text("starting")
    expect(screen.cell("job", "Progress")).to_have_text("0%starting")
    assert "main: starting" in screen.terminal

    outlooks = set()
    for overview in dashboard.watch(10):
        outlooks.add(overview.jobs[0].outlook)
        assert not any(it.trouble for it in overview.nodes)
        if overview.totals.playing == 2:
            break
    undo = fake_fleet.cluster.actors("node1")[0].slow_down()  # as a real worker's first batches are
    for overview in dashboard.watch(2):
        assert (overview.totals.slow_nodes, overview.jobs[0].seconds_left) == (0, None)
    assert outlooks <= {"starting", "compiling", "measuring its speed"}
    screen.show(dashboard.status())
    expect(screen.cell("job", "Progress")).to_contain_text("measuring its speed")
    expect(screen.page.locator("#troubles")).to_be_empty()

    undo()
    clock.sleep(15)
    screen.show(dashboard.status())
    expect(screen.cell("job", "Progress")).to_contain_text(re.compile(r"about \d+ \w+ left"))


def test_a_job_waits_for_serve_only_if_none_runs(fake_fleet):
    serving = fake_fleet.serve()
    known = fake_fleet.submit("known")
    clock.sleep(12)
    assert fake_fleet.shown(known).outlook == "waits for a worker"
    serving.stop()
    fake_fleet.submit("new")
    assert [it.outlook for it in fake_fleet.status().jobs] == ["waits for `katafleet serve`"] * 2


def test_a_stopped_commands_match_names_no_wrong_command_or_net(screen):
    bots = [BotScore(name=name, games=0, wins=0, points=0) for name in ("new", "anchor")]
    match = job("main/rating-1", state="waiting", waits_for="run", parent="main", bots=bots, net="anchor")
    screen.show(fleet([], [match]))
    assert "main/rating-1: waits for the command that started it" in screen.terminal
    assert "its net is" not in screen.terminal


@pytest.mark.parametrize("commit_seconds", [60, 3])
def test_progress_counts_each_finished_game_once(screen, fake_fleet, commit_seconds):
    dashboard = Dashboard(fake_fleet)
    fake_fleet.submit("main", {"commitSeconds": commit_seconds, "gamesInFlight": 16}, games=60)
    seen = []
    for overview in dashboard.watch(25):
        finished = sum(it.worker.status().counters.games for it in fake_fleet.cluster.actors())
        seen.append(round(60 * overview.jobs[0].progress))
        assert seen[-1] <= finished
    assert seen == sorted(seen) and len(set(seen)) > 3

    (shown,) = screen.show(dashboard.status()).jobs
    expect(screen.cell("job", "Progress")).to_contain_text(f"{int(100 * shown.progress)}%")
    assert f" {int(100 * shown.progress)}% " in screen.terminal
    if commit_seconds == 60:
        expect(screen.cell("job", "Games")).to_have_text(f"0 / 60+{seen[-1]} to commit")


def test_a_paused_jobs_games_are_saved_and_not_in_play(screen, fake_fleet):
    dashboard = Dashboard(fake_fleet)
    fake_fleet.submit("main", {"gamesInFlight": 32})
    clock.sleep(10)
    katafleet.pause(fake_fleet.url, "main")
    clock.sleep(10)
    (shown,) = screen.show(dashboard.status()).jobs
    assert shown.saved_games == shown.live_games > 16
    expect(screen.cell("job", "In play")).to_have_text(f"0{shown.saved_games} saved")
    expect(screen.page.locator("#totals")).to_contain_text("0 in play")
    assert f"main: games in play: 0, saved: {shown.saved_games}" in screen.terminal

    katafleet.resume(fake_fleet.url, "main")
    for overview in dashboard.watch(5):
        assert overview.jobs[0].live_games - overview.jobs[0].saved_games == overview.totals.live_games
    assert (overview.jobs[0].saved_games, overview.totals.playing) == (0, 1)


def test_gates_and_ratings_are_counted_apart_and_fit_every_screen(screen, fake_fleet, tmp_path):
    dashboard, models = Dashboard(fake_fleet), tmp_path / "models"
    put_net(models, "first", sound_net("first"), clock.now() - 100)
    gate = gate_file(tmp_path / "gate.cfg", numGamesPerGating=4)
    overrides = ["gamesInFlight=4", "commitSeconds=5", "modelPollSeconds=1"]
    katafleet.submit(
        fake_fleet.url, "main", config="quick", overrides=overrides, model=models, gate=gate, rate_config=gate
    )
    clock.sleep(20)
    put_net(models, "second", sound_net("second"), clock.now() - 10)
    fake_fleet.until(lambda: clock.sleep(5) or any(it.elo_curve for it in dashboard.overview().jobs), limit=600)

    for width in (390, 1240, 1280):
        overview = screen.show(dashboard.status(), width)
        expect(screen.page.locator("#learning .legend")).to_contain_text(["second +0", "second +0"])
        expect(screen.page.locator("tr.gate")).to_have_css("display", "grid" if width <= 1240 else "table-row")
        assert screen.page.evaluate(_OVERFLOWING) == []
    totals, selfplay = overview.totals, overview.jobs[0].games
    assert (totals.games - totals.match_games, totals.match_games >= 8, totals.unlisted_jobs) == (selfplay, True, 0)
    expect(tile(screen.page, "Selfplay games stored")).to_have_text(f"{selfplay}")
    expect(screen.page.locator("#totals")).to_contain_text(f"{totals.match_games} match games")
    expect(screen.page.locator("#jobs")).not_to_contain_text("older job")
    assert f"{selfplay} selfplay games, {totals.match_games} match games" in screen.terminal


@pytest.mark.parametrize("hangs_for", ["everyone", "the worker"])
def test_a_store_that_hangs_is_an_outage(screen, fake_fleet, monkeypatch, hangs_for):
    dashboard = Dashboard(fake_fleet)
    fake_fleet.submit("main", games=1000)
    clock.sleep(10)
    (actor,), end, seen = fake_fleet.cluster.actors(), clock.monotonic() + 120, []

    def hang(owner, name):
        call = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args: clock.sleep(max(0, end - clock.monotonic())) or call(*args))

    def play_and_look():
        """Does what a real worker's other threads do while one hangs, and what the dashboard does."""
        actor.worker.supervise()
        actor.worker._host.play()
        seen.append(
            StoreReading([], [], dashboard.coordinator.jobs).status(clock.now(), dashboard.coordinator.status())
        )
        return 1.0

    hang(*(fake_fleet.store, "list") if hangs_for == "everyone" else (actor.worker._committer._jobs, "get"))
    timer = clock.repeat("play", play_and_look)
    clock.sleep(end - clock.monotonic())
    timer.close()
    assert "no game is free to take" not in {build_overview(it, it.time).jobs[0].outlook for it in seen}
    overview = screen.show(seen[-5])
    assert (overview.store_reachable, overview.totals.live_games) == (hangs_for == "the worker", 0)
    expect(screen.cell("job", "Progress")).to_contain_text("waits for the store")
    expect(screen.page.locator("#troubles")).to_contain_text("memory has not answered for over 15 s")
    expect(screen.page.get_by_role("alert")).to_have_count(int(hangs_for == "everyone"))
    assert "main: waits for the store" in screen.terminal

    clock.sleep(10)
    assert (dashboard.overview().totals.playing, dashboard.overview().nodes[0].trouble) == (1, None)


def large_figures():
    health = {"gpu_celsius": 71, "gpu_corrected_errors": 0, "gpu_uncorrected_errors": 0}
    changes = [
        {"gpu_throttle": "power cap"},
        {"gpu_throttle": "temperature, power cap", "gpu_celsius": 96, "gpu_corrected_errors": 1200},
        {"gpu_uncorrected_errors": 2},
        dict.fromkeys(health),
    ]
    workers = [worker(gpu, **health | {"gpu_throttle": ""} | change) for gpu, change in enumerate(changes)]
    figures = {"rows": 98_765_432_100, "rows_wanted": 10**11, "games": 1_234_567_890, "games_wanted": 2 * 10**9}
    return fleet(
        [node("a", gpus=4).replace(workers=workers)],
        [job(**figures, **learning("kata1-b28c512nbt-s12345678901-d5432109876"))],
    )


def test_long_figures_and_a_gpus_health_are_whole_at_every_width(screen):
    screen.show(large_figures())
    expect(tile(screen.page, "Rows stored")).to_have_text("98,765,432,100")
    assert "main running 1,234,567,890 98,765,432,100 8 98% /2,000,000,000 /100,000,000,000" in screen.terminal
    screen.page.locator("tr.node").click()
    temperatures = ["71 °Cthrottle: power cap", "96 °Cthrottle: temperature, power cap", "71 °C", "\N{EN DASH}"]
    expect(screen.cell("worker", "Temp.")).to_have_text(temperatures)
    expect(screen.cell("worker", "ECC errors")).to_have_text(["0", "1,200 corrected", "2 uncorrected", "\N{EN DASH}"])
    expect(screen.page.locator("tr.worker :is(.warn, .bad)")).to_have_count(2)
    for width in (390, 600, 1010, 1240, 1280):
        screen.page.set_viewport_size({"width": width, "height": 900})
        assert screen.page.evaluate(_OVERFLOWING) == [], width
