"""Builds and parses every key in a store. No name under `_fleet/` ends in `.npz`, so KataGo's shuffler ignores it."""

import hashlib
import re
from datetime import datetime
from functools import lru_cache

FLEET = "_fleet/"
FORMAT = f"{FLEET}format.json"
IDENTITY = f"{FLEET}identity.json"
SCRATCH = f"{FLEET}scratch/"
JOBS = f"{FLEET}jobs/"
COORDINATOR = f"{FLEET}coordinator/"
HISTORY = f"{FLEET}history/"
ENDED_JOBS = f"{FLEET}ended.json"
WORK = f"{FLEET}work/"
RETRACTED = f"{FLEET}retracted/"
NETS = f"{FLEET}nets/"
SAFEGUARDS = f"{FLEET}safeguards/"
ARCHIVE = f"{FLEET}archive/"
MATCHES = "_matches/"
"""The folder of match records. No job or net can collide with it, since `folder_for` encodes a leading underscore."""

# In a folder that `sync` writes.
MANIFEST = "manifest.json"
MANIFEST_PAGES = "_manifest/"
DROPPED_ROWS = "dropped_rows.txt"
_SYNC = ".katafleet-sync/"
MIRROR_LOCK = f"{_SYNC}lock"
MIRROR_INDEX = f"{_SYNC}index.sqlite"
MIRROR_UNFINISHED = f"{_SYNC}unfinished"
MIRROR_SCRATCH = f"{_SYNC}scratch/"
MIRROR_STAGED = f"{_SYNC}staged/"
MIRROR_DAMAGED = f"{_SYNC}damaged/"
MIRROR_JOURNAL_1 = f"{_SYNC}journal.jsonl"
MIRROR_LAYOUT_1 = f"{_SYNC}layout.json"

_MAX_FOLDER_LENGTH = 200
_RETRACTED_SUFFIX = ".retracted"
_JOB_RECORD = re.compile(rf"{JOBS}(\d+)-(\d+)\.json")
_DATA_KEY = re.compile(rf"(?:{MATCHES})?(?:[A-Za-z0-9%][A-Za-z0-9%._+=@,-]*/){{0,3}}[A-Za-z0-9-]+\.(?:npz|sgfs|cfg)")


def folder_for(name: str) -> str:
    """Returns one path segment, ending in `/`, for the name of a job or net. Unsafe characters are percent-encoded."""
    encoded = re.sub(
        r"^[^A-Za-z0-9]|[^A-Za-z0-9._+=@,-]",
        lambda found: "".join(f"%{byte:02X}" for byte in found[0].encode(errors="surrogatepass")),
        name,
    )
    if len(encoded) > _MAX_FOLDER_LENGTH:
        encoded = f"{encoded[: _MAX_FOLDER_LENGTH - 17]}-{hashlib.sha256(encoded.encode()).hexdigest()[:16]}"
    return f"{encoded or '%'}/"


@lru_cache(maxsize=1024)
def undated(folder: str) -> str:
    """Returns a folder's name, ending in `/`, with its first character percent-encoded if it would read as a date.

    KataGo's summarizer leaves out the subfolders of a folder whose name is a date in the past, such as `dec20` or `7`.
    """
    from dateutil.parser import parse  # as the summarizer does. It is imported late, since most commands never need it

    try:
        parse(folder[:-1], default=datetime(2000, 1, 1), ignoretz=True)
    except (ValueError, OverflowError):
        return folder
    return f"%{ord(folder[0]):02X}{folder[1:]}"


def net_folder(job_folder: str, net_name: str) -> str:
    return job_folder + undated(folder_for(net_name))


def in_mirror(key: str) -> str:
    """Returns a data file's key in a mirror. It differs only if format 1 filed it under a name that is a date."""
    *folders, name = key.split("/")
    return key if key.startswith(MATCHES) else "".join(undated(f"{folder}/") for folder in folders) + name


def manifest_page(number: int) -> str:
    return f"{MANIFEST_PAGES}{number:06d}.jsonl"


def rows_file(job_folder: str, net_name: str, stem: str) -> str:
    return f"{net_folder(job_folder, net_name)}tdata/{stem}.npz"


def records_file(job_folder: str, net_name: str, stem: str) -> str:
    return f"{net_folder(job_folder, net_name)}sgfs/{stem}.sgfs"


def config_file(job_folder: str, net_name: str, stem: str) -> str:
    return config_beside(records_file(job_folder, net_name, stem), stem)


def match_folder(job_name: str, is_child: bool) -> str:
    """Returns a match's folder. A job's gates and rating matches share a parent, so that they do not fill the root."""
    return MATCHES + "".join(map(folder_for, job_name.rsplit("/", maxsplit=int(is_child))))


def match_records_file(job_folder: str, stem: str) -> str:
    return f"{job_folder}{stem}.sgfs"


def match_config_file(job_folder: str, is_gate: bool, stem: str) -> str:
    return f"{job_folder}{'gatekeeper' if is_gate else 'match'}-{stem}.cfg"


def rows_folder(model_folder: str) -> str:
    return f"{model_folder}tdata/"


def is_data_key(key: str) -> bool:
    """True if the key has the form of a data file's key. Such a key cannot point outside the store or mirror."""
    return _DATA_KEY.fullmatch(key) is not None


def net_folder_of(key: str) -> str | None:
    """Returns the net's folder for the key of a selfplay file of rows or records, and None for any other key."""
    found = re.fullmatch(r"(.*/)(?:tdata/[^/]*\.npz|sgfs/[^/]*\.sgfs)", key)
    return found[1] if found and not key.startswith(MATCHES) else None


def rows_beside(records_key: str) -> str:
    """Returns the key of the file of rows that belongs to a selfplay file of records."""
    return re.sub(r"sgfs/([^/]*)\.sgfs$", r"tdata/\1.npz", records_key)


def config_beside(records_key: str, stem: str) -> str:
    """Returns the key of the config with this stem in the same net folder as a file of records."""
    return f"{net_folder_of(records_key)}selfplay-{stem}.cfg"


def retracted(data_key: str) -> str:
    """Returns the key under which a data file is kept while it is retracted."""
    return f"{RETRACTED}{data_key}{_RETRACTED_SUFFIX}"


def retracted_from(key: str) -> str:
    """Returns the original key of a retracted file."""
    return key.removeprefix(RETRACTED).removesuffix(_RETRACTED_SUFFIX)


def retractions(number: int) -> str:
    return f"{FLEET}retractions/{number:06d}.json"


def pruning(number: int) -> str:
    return f"{FLEET}prunings/{number:06d}.json"


def probe(token: str) -> str:
    return f"{SCRATCH}probe-{token}"


def coordinator_document(name: str) -> str:
    return f"{COORDINATOR}{folder_for(name)[:-1]}.json"


def coordinator_term(term: int) -> str:
    return coordinator_document(f"term-{term:06d}")


def history_page(kind: str, step: int, start: int, token: str) -> str:
    return f"{HISTORY}{kind}-{step}-{start}-{token}.page"


def parse_history_page(key: str) -> tuple[str, int, int] | None:
    """Returns the kind, step and start in the key of a page of history, or None for any other key."""
    found = re.fullmatch(rf"{HISTORY}([a-z]+)-(\d{{1,9}})-(\d{{1,11}})-[0-9a-f]+\.page", key)
    return (found[1], int(found[2]), int(found[3])) if found else None


def net(sha256: str) -> str:
    return f"{NETS}{sha256}.net"


def withdrawal(sha256: str) -> str:
    return f"{FLEET}withdrawn/{sha256}.json"


def forks(settings_hash: str, kind: str) -> str:
    """Returns the folder with the waiting positions of one kind, for all jobs with these settings."""
    return f"{FLEET}forks/{settings_hash}/{kind}/"


def positions(sha256: str) -> str:
    return f"{FLEET}positions/{sha256}.positions"


def program(cache_key: str) -> str:
    return f"{FLEET}programs/{hashlib.sha256(cache_key.encode()).hexdigest()}.program"


def timing(speed_key: str, name: str) -> str:
    return f"{FLEET}timings/{hashlib.sha256(speed_key.encode()).hexdigest()}/{name}.json"


def job_record(job_id: int, revision: int) -> str:
    return f"{JOBS}{job_id:06d}-{revision:06d}.json"


def parse_job_record(key: str) -> tuple[int, int] | None:
    """Returns the job id and revision in a job record's key, or None for any other key."""
    found = _JOB_RECORD.fullmatch(key)
    return (int(found[1]), int(found[2])) if found else None


def _work(job_id: int) -> str:
    return f"{WORK}{job_id:06d}/"


def _safeguards(job_id: int) -> str:
    """Returns the folder of a job's safety copies, which is outside its work folder so as to survive its loss."""
    return f"{SAFEGUARDS}{job_id:06d}/"


def announcement(job_id: int, number: int) -> str:
    return f"{_work(job_id)}nets/{number:06d}.json"


def match_lease(job_id: int, term: int) -> str:
    return f"{_work(job_id)}lease/{term:06d}.json"


def trainer(job_id: int) -> str:
    return f"{_work(job_id)}trainer.json"


def trainer_lease(job_id: int, term: int) -> str:
    return f"{_work(job_id)}trainer-lease/{term:06d}.json"


def verdict_carried_out(job_id: int) -> str:
    return f"{_work(job_id)}carried-out.json"


def claims(job_id: int) -> str:
    return f"{_work(job_id)}claims/"


def claim(job_id: int, number: int) -> str:
    return f"{claims(job_id)}{number:09d}.json"


def claim_copies(job_id: int) -> str:
    return f"{_safeguards(job_id)}claims/"


def claim_copy(job_id: int, number: int) -> str:
    return f"{claim_copies(job_id)}{number:09d}.json"


def used_lanes(job_id: int) -> str:
    """Returns the folder that has an object for each lane with commits."""
    return f"{_safeguards(job_id)}lanes/"


def used_lane(job_id: int, lane: int) -> str:
    return f"{used_lanes(job_id)}{lane:06d}"


def number_in(key: str) -> int | None:
    """Returns the number that names a job's folder, a lane's folder or a log entry, or None if the key has none."""
    found = re.search(r"/(\d{1,18})(?:/|\.json)?$", key)
    return int(found[1]) if found else None


def heads(job_id: int, lane: int | None = None) -> str:
    """Returns the folder with the markers of all a job's lanes, or of one lane."""
    return f"{_work(job_id)}heads/" + ("" if lane is None else f"{lane:06d}/")


def commits(job_id: int, lane: int | None = None) -> str:
    """Returns the folder of one lane's commits or, with no lane, the parent of all those folders."""
    return f"{_work(job_id)}commits/" + ("" if lane is None else f"{lane:06d}/")


def commit(job_id: int, lane: int, number: int) -> str:
    return f"{commits(job_id, lane)}{number:09d}.json"


def archive(job_id: int, lane: int, volume: int) -> str:
    """Returns the key of an object that holds consecutive commits of an ended job."""
    return f"{ARCHIVE}{job_id:06d}/{lane:06d}-{volume:06d}.commits"


def staging(job_id: int, lane: int) -> str:
    """Returns the folder with a lane's snapshots and the files that it has not published yet."""
    return f"{_work(job_id)}staging/{lane:06d}/"


def staged(job_id: int, lane: int, number: int, identity: str) -> str:
    """Returns a staged object's key. It includes the commit's number, from which clean-up knows when it is obsolete."""
    return f"{staging(job_id, lane)}{number:09d}-{hashlib.sha256(identity.encode()).hexdigest()[:32]}"


def staged_for(key: str) -> int | None:
    """Returns the commit number in a key that `staged` made, or None for any other key."""
    found = re.search(r"/(\d+)-[0-9a-f]{32}$", key)
    return int(found[1]) if found else None
