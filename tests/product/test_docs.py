"""The manual's commands, flags, names and links are real."""

import re
import shlex
import shutil
from collections import Counter
from functools import cache
from pathlib import Path

import pytest
import typer
from pydantic.alias_generators import to_camel

from benchmarks.race import playing as race
from katafleet.cli import build_app
from katafleet.configs import load_config, preset_names
from katafleet.coordinator import sizing
from katafleet.storage import Batch, Jobs, announce_net, current_net, open_store
from katafleet.worker.lane.packing import batch_shard
from tests.storage.real_games import new_lane, shards_of
from tests.support import DATA, ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SOURCE_FOLDERS = (
    "katafleet",
    "coordinator",
    "worker",
    "nn",
    "storage",
    "configs",
    "benchmarks",
    "k8s",
    "slurm",
    "tools",
)
OTHERS_NAMES = {"--build-arg", "--mem-per-cpu", "--mem-per-gpu", "--rocm", "manageJobsWithoutQueueName"}
"""Of other programs."""
CHEAP = ("config", "data", "job", "model", "status", "sync", "verify")
"""The commands that play no game. The others have tests of their own."""
EXAMPLES = {"N": "1", "CFG": "quick", "KEY=VALUE": "maxVisits=600", "STORE": "s3://bucket/fleet", "NET": "model.bin.gz"}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks_and_spans(page):
    """The lines of its code blocks, and its `spans`."""
    parts = re.split(r"(?m)^ *```.*\n", page.read_text().replace("\\\n", " "))
    prose = "".join(parts[::2])
    lines = "".join(parts[1::2]).splitlines() + re.findall(r"(?m)^ {4,}(\S.*)", prose)
    return lines, [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose)]


def commands_in(lines):
    """Each as a list of arguments, with its optional parts taken and its placeholders filled in."""
    for line in lines:
        found = re.search(r"(?:^\s*|bin/|-m |-- |-c ')katafleet ([a-z-][^'|>;&]*)", line)
        if found and "---" not in line:  # which is an arrow in a diagram
            words = shlex.split(re.sub(r"[][]|\.\.\.", "", found[1]), comments=True)
            yield [EXAMPLES.get(word, word) for word in words]


@cache
def root_command():
    return typer.main.get_command(build_app())


def resolve(words):
    command, rest = root_command(), list(words)
    while hasattr(command, "commands") and rest and not rest[0].startswith("-"):
        command = command.commands[rest.pop(0)]
    return command, rest


def flags_of(command):
    own = {"--help", *(flag for parameter in command.params for flag in parameter.opts)}
    return own.union(*map(flags_of, getattr(command, "commands", {}).values()))


@cache
def words_in_the_source():
    paths = [path for folder in SOURCE_FOLDERS for path in (ROOT / folder).rglob("*") if path.suffix != ".pyc"]
    text = " ".join(path.read_text() for path in [*paths, ROOT / "Makefile"] if path.is_file())
    words = set(re.findall(r"--[\w-]+|\w+", text))
    return {*words, *map(to_camel, words), *flags_of(root_command())}


@each_page
def test_commands_parse(page):
    lines, spans = blocks_and_spans(page)
    for words in commands_in(lines):
        command, rest = resolve(words)
        if not {"--help", "--version"} & set(rest):
            given = command.make_context("katafleet", rest).params
            if given.get("overrides"):
                config = [name for name in given["config"] or () if name in preset_names(None)] or "mi300x"
                load_config(config, given["overrides"], kind=None)
    for words in commands_in(spans):  # a sentence may name only a part of a command
        command, rest = resolve(words)
        assert {word for word in rest if word.startswith("-")} <= flags_of(command), words


@each_page
def test_flags_keys_and_files_exist(page):
    spans = blocks_and_spans(page)[1]
    flags = {flag for span in spans for flag in re.findall(r"^--[a-z][\w-]*", span)}
    keys = {key for span in spans for key in re.findall(r"^(?:--set )?([a-z]+[A-Z][A-Za-z]*)(?: ?=|$)", span)}
    assert (flags | keys) - words_in_the_source() - OTHERS_NAMES == set()
    inside = rf"({'|'.join(SOURCE_FOLDERS)}|tests|docs)/[a-z0-9_./-]*"
    assert [span for span in spans if re.fullmatch(inside, span) and not (ROOT / span).exists()] == []


@each_page
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings], name


def test_the_readme_links_every_page_and_every_command_is_shown():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []
    shown = {words[0] for page in PAGES for part in blocks_and_spans(page) for words in commands_in(part)}
    assert set(root_command().commands) <= shown


@each_page
def test_the_commands_that_play_nothing_succeed(page, command_line, s3_url):
    """In the page's order, on a real bucket, with stand-ins for the reader's own nets, configs and runs."""
    lines = [line for line in blocks_and_spans(page)[0] if not re.search("kubectl|migraphx", line)]
    for words in commands_in(lines):
        words = [re.sub("^s3://", f"{s3_url}/", word) for word in words if word != "--watch"]
        words = [word.removeprefix("/") for word in words]  # so that nothing is written outside the test's folder
        for word in words:
            if word.startswith("s3://"):
                open_store(word, create=True)
            elif word.endswith(".cfg") and not Path(word).exists():
                Path(word).parent.mkdir(parents=True, exist_ok=True)
                Path(word).write_text("@include mi300x")
            elif word.endswith(".bin.gz") and "new" not in words:
                (net := Path(word.rpartition("=")[2])).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(DATA / "nets/tiny-v11-res-mish.bin.gz", net)
        if words[:2] == ["model", "publish"]:
            Path(words[2]).mkdir(parents=True, exist_ok=True)
            shutil.copy(DATA / "nets/tiny-v11-res-mish.bin.gz", words[2])
        if words[:2] == ["model", "new"]:
            words[2] = "tiny"
        if words[0] in ("run", "train"):
            store = resolve(words)[0].make_context(words[0], words[1:]).params["store"]
            if "://" not in store:
                shutil.copytree(DATA / "store-v1", store, dirs_exist_ok=True)
        elif words[0] in CHEAP:
            result = command_line(*words)
            assert result.returncode == 0, (words, result.stderr)


def test_the_documented_race_is_the_one_that_the_benchmark_runs():
    command = " ".join(shlex.split((ROOT / "docs/race.md").read_text().split("```")[1].replace("\\\n", "")))
    assert command.endswith(f"{race.RECIPE} -- {race.TRAINER_FLAGS}")


def test_the_sizing_table_is_what_its_command_prints(command_line):
    table = re.search(r"(?m)(^\|.*\n)+", (ROOT / "docs/sizing.md").read_text())[0]
    assert command_line("sizing").stdout == table


def test_the_sizing_counts_the_requests_that_a_worker_makes(s3_url, monkeypatch):
    monkeypatch.setattr("katafleet.storage.backends.s3.SENTINEL_SECONDS", 1e6)  # counted apart
    store, requests = open_store(s3_url, create=True), Counter()
    lane, jobs = new_lane(store), Jobs(store)
    job, net = jobs.get(1), announce_net(store, 1, "net", b"net")
    live = lane.mint()
    store._client.meta.events.register("before-call.s3", lambda model, **_: requests.update([model.name]))
    for seed in (1, 2):  # the first also writes the config, and has no older snapshot to delete
        requests.clear()
        (shard,) = shards_of(seed)
        lane.commit(Batch([lane.mint() for _ in range(shard.games)], [batch_shard(shard)], {live: bytes([seed])}))
    assert requests == sizing.REQUESTS_PER_COMMIT
    requests.clear()
    assert (jobs.get(1), current_net(store, 1, net)) == (job, net)
    assert requests == {"GetObject": sizing.GETS_PER_POLL}
