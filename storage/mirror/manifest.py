"""A mirror's manifest, which says what each of its files holds. It is plain JSON, for whoever is handed the data."""

from collections.abc import Iterator
from typing import Literal, TypeVar

from pydantic import ValidationError

from katafleet.storage import keys
from katafleet.storage.base import Store
from katafleet.storage.data.shards import Shard
from katafleet.storage.documents import MAX_DOCUMENT_BYTES, Count, DocumentPart, Sha256, Time
from katafleet.storage.errors import DamagedObject
from katafleet.storage.lanes.commits import DataFile, DataKey

Kind = Literal["records", "rows"]
KINDS: tuple[Kind, ...] = ("records", "rows")
_Part = TypeVar("_Part", bound=DocumentPart)


class MirrorFile(DocumentPart):
    """A file in the mirror."""

    key: DataKey
    sha256: Sha256
    size: Count
    games: Count
    rows: Count
    shards: tuple[Count, ...]
    """Which of its bundle's shards it holds, in order. It lacks one only if the store did."""


class Bundle(DocumentPart):
    """Shards that are joined into one file of records and one of rows. It is one line of a manifest's page."""

    name: DataKey
    """The key of its file of records. It keeps that name whatever shards it gains or loses."""
    time: Time
    """Its files' modification time, by which KataGo's shuffler ranks them."""
    page: Count = 0
    is_full: bool = False
    """True once it has had enough rows. It then gains no more."""
    records: MirrorFile | None = None
    rows: MirrorFile | None = None
    shards: tuple[Shard, ...] = ()

    @property
    def files(self) -> list[MirrorFile]:
        return [file for file in (self.records, self.rows) if file]

    @property
    def games(self) -> int:
        return self.records.games if self.records else 0

    @property
    def row_count(self) -> int:
        return self.rows.rows if self.rows else 0

    @property
    def lacks_files(self) -> bool:
        return sum(len(file.shards) for file in self.files) < sum(len(shard.files) for shard in self.shards)

    def file_of(self, kind: Kind) -> MirrorFile | None:
        return self.records if kind == "records" else self.rows

    def key_of(self, kind: Kind) -> str:
        return self.name if kind == "records" else keys.rows_beside(self.name)

    def parts_of(self, kind: Kind) -> list[DataFile]:
        """Returns the committed files that one of its files holds, in order."""
        file = self.file_of(kind)
        return [part for place in (file.shards if file else ()) if (part := part_of(self.shards[place], kind))]


def part_of(shard: Shard, kind: Kind) -> DataFile | None:
    return shard.records if kind == "records" else shard.rows


class MirroredJob(DocumentPart):
    id: Count
    uid: str
    name: str
    seed: int | None = None
    """The job's `--seed`. Without one, each game has a random seed of its own."""


class MirroredNet(DocumentPart):
    name: str
    sha256: str


class Manifest(DocumentPart):
    """The content of `manifest.json`."""

    katafleet: str
    """The version that wrote it."""
    store: str
    data_board_len: Count | None
    join_rows: Count | None
    keep_rows: Count | None
    games: Count
    rows: Count
    files: Count
    dropped_rows: Count
    jobs: tuple[MirroredJob, ...]
    nets: tuple[MirroredNet, ...]
    configs: dict[str, str]
    """The text of each config, by the hash that shards name it by."""


def read_manifest(folder: Store) -> Manifest | None:
    """Returns a mirror's manifest, or None if the folder is no mirror. Raises `DamagedObject` if it is invalid."""
    if (data := folder.get_start(keys.MANIFEST, MAX_DOCUMENT_BYTES)) is None or b'"katafleet"' not in data:
        return None
    return _parse(Manifest, data, f"{folder.url}/{keys.MANIFEST}")


def read_bundles(folder: Store) -> Iterator[Bundle]:
    """Yields the bundles that a mirror's manifest lists. Raises `DamagedObject` if a page is invalid."""
    for key in sorted(entry.key for entry in folder.list(keys.MANIFEST_PAGES) if entry.key.endswith(".jsonl")):
        # A running `sync` may have deleted the page.
        for number, line in enumerate((folder.get_expected(key) or b"").splitlines(), 1):
            yield _parse(Bundle, line, f"{folder.url}/{key}, line {number},")


def _parse(kind: type[_Part], data: bytes, label: str) -> _Part:
    try:
        return kind.model_validate_json(data)
    except ValidationError as error:
        raise DamagedObject(f"{label} is damaged: {error.errors()[0]['msg']}. `sync` writes it again") from error
