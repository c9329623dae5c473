"""The trainer's folder: its layout, its lock, and the state from which `train` carries on after a kill.

An epoch is a transaction. It begins by keeping the last good checkpoint, and counts only once its net is exported and
checked. Until then it can be undone, and its rows have not been spent.
"""

import fcntl
import os
import shutil
from contextlib import suppress
from pathlib import Path

from katafleet.common import clock
from katafleet.common.errors import InputError
from katafleet.common.paths import user_path
from katafleet.storage import BotNet, DamagedObject, Job, Store, keys
from katafleet.storage.backends.local import LocalStore
from katafleet.storage.documents import Count, Document, DocumentPart
from katafleet.storage.records.trainer import Learning

NET_FILE = "model.bin.gz"
_STATE, _LOCK = "state.json", "lock"
_LOCK_SECONDS = 5.0
"""How long to wait for the scripts of a `train` that has just been killed."""


class Epoch(DocumentPart):
    """An epoch that has begun, and does not count yet."""

    samples: Count
    rows: Count
    """The new rows that it spends."""
    window_rows: Count
    data_age_nets: float
    data_age_seconds: float
    seconds: float | None = None
    """How long it took to train, if that is known yet."""


class State(Document):
    """Everything that `train` must remember, apart from the trainer's checkpoint."""

    job_uid: str
    model_kind: str
    rows_spent: Count
    """The job's total of rows up to which training has been done, or has been forfeited."""
    retracted_rows: Count
    """The job's retracted rows, when `rows_spent` was last corrected for them."""
    epoch: Epoch | None = None
    net: BotNet | None = None
    learning: Learning = Learning()


def folder_path(given: str | None, store_url: str, job_name: str) -> Path:
    """Return the user's folder, or else one beside a folder store, or in the current folder for a bucket."""
    store = None if "://" in store_url else user_path(store_url).resolve()
    if given is not None and ("://" in given or not given):
        raise InputError(f"--dir {given!r} is not a folder: give one on a disk")
    beside = Path(f"{store or store_url.rstrip('/').rpartition('/')[2]}-training", keys.folder_for(job_name))
    path = (user_path(given) if given else beside).resolve()
    if store and (path.is_relative_to(store) or store.is_relative_to(path)):
        raise InputError(f"--dir {path} overlaps the store, whose games would then be there twice: use another")
    return path


def net_path(root: Path, name: str) -> Path:
    return root / "nets" / name / NET_FILE


class TrainingFolder:
    """An open and locked folder. All that is in `scratch` can be made again."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.mirror, self.nets, self.logs, self.scratch = (root / it for it in ("mirror", "nets", "logs", "scratch"))
        self.train, self.exports = root / "train", root / "train" / "exports"
        self.checkpoint, self._good_checkpoint = self.train / "checkpoint.ckpt", self.train / "before-epoch.ckpt"
        self._files: Store = LocalStore(root, scratch="scratch/")
        self.lock = _locked(root)
        shutil.rmtree(self.scratch, ignore_errors=True)
        for folder in (self.nets, self.logs, self.scratch, self.exports):
            folder.mkdir(parents=True, exist_ok=True)
        if self._good_checkpoint.exists() and not self.checkpoint.exists():  # a kill in the middle of an undo
            self.undo_epoch()

    def close(self) -> None:
        os.close(self.lock)

    def read_state(self, job: Job) -> State | None:
        """Return the saved state, or None if nothing has been trained here. Raises if it is another job's."""
        try:
            state = State.find(self._files, _STATE)
        except DamagedObject as error:
            raise InputError(f"{error}, or delete it to carry on from the checkpoint") from None
        if state and state.job_uid != job.uid:
            raise InputError(
                f"{self.root} has trained for another job or store: give another --dir. To carry on from its net, add "
                f"`-- -initial-checkpoint {self.checkpoint}`"
            )
        return state

    def write_state(self, state: State) -> None:
        self._files.put(_STATE, state.to_bytes())

    def put_net(self, name: str, data: bytes) -> None:
        self._files.put(str(net_path(Path(), name)), data)

    def keep_checkpoint(self) -> None:
        """Prepare for an epoch. The trainer replaces its checkpoint by a rename, so a link keeps the old one."""
        self.clear_exports()
        self._good_checkpoint.unlink(missing_ok=True)
        if self.checkpoint.exists():
            self._good_checkpoint.hardlink_to(self.checkpoint)

    def has_exports(self) -> bool:
        """True once the epoch's batches are done, and the trainer has begun to save its weights."""
        return any(self.exports.iterdir())

    def trained_weights(self) -> Path | None:
        """Return the folder with the weights to export, if the trainer has saved both them and the epoch's end."""
        is_saved = self.checkpoint.exists() and not (
            self._good_checkpoint.exists() and self._good_checkpoint.samefile(self.checkpoint)
        )
        return next((it for it in self.exports.iterdir() if it.suffix != ".tmp"), None) if is_saved else None

    def flush_checkpoint(self) -> None:
        """Flush the checkpoint to disk. The trainer does not, so a power cut could leave it damaged."""
        for path in (self.checkpoint, self.train):
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def undo_epoch(self) -> None:
        """Go back to the checkpoint of `keep_checkpoint`. The trainer must not be running."""
        self.clear_exports()
        if self._good_checkpoint.exists():
            self.checkpoint.unlink(missing_ok=True)
            self.checkpoint.hardlink_to(self._good_checkpoint)
        else:  # the trainer refuses to start anew beside the copies of an earlier checkpoint
            for path in self.train.glob("checkpoint*.ckpt"):
                path.unlink()

    def clear_exports(self) -> None:
        for path in self.exports.iterdir():
            shutil.rmtree(path)


def _locked(root: Path) -> int:
    """Create the folder if needed, and return the descriptor of its lock."""
    try:
        root.mkdir(parents=True, exist_ok=True)
        is_foreign = any(it.name != "lost+found" for it in root.iterdir()) and not (root / _LOCK).exists()
        if is_foreign and not (root / _STATE).exists():
            raise InputError(f"{root} holds other files, which `train` might delete: give a new or empty --dir")
        lock = os.open(root / _LOCK, os.O_WRONLY | os.O_CREAT, 0o666)
    except OSError as error:
        raise InputError(f"cannot write to {root}: {error.strerror}. Give another --dir") from None
    deadline = clock.monotonic() + _LOCK_SECONDS
    while clock.monotonic() < deadline:
        with suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return lock
        clock.sleep(0.1)
    os.close(lock)
    raise InputError(f"another `katafleet train` is using {root}: stop it first. `fuser {root / _LOCK}` finds it")
