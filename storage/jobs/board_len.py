"""Keeps rows of different board sizes out of one folder, since KataGo's shuffler crashes on a mix."""

import io
import re
import zipfile
import zlib
from collections.abc import Container

from katafleet.common.errors import InputError
from katafleet.storage import keys
from katafleet.storage.base import Store


def check_board_len(store: Store, job_folder: str, board_len: int, other_jobs: Container[str] = ()) -> None:
    """Raises `InputError` if the job's folder already holds rows with another `dataBoardLen`.

    It reads a data file, since the data may come from `katago selfplay`. `other_jobs` are subfolders to skip, which
    belong to other jobs and not to a model.
    """
    for model_folder in (folder for folder in store.folders(job_folder) if folder not in other_jobs):
        files = (entry.key for entry in store.list(keys.rows_folder(model_folder)) if entry.key.endswith(".npz"))
        key = next(files, None)
        found = None if key is None else _board_len(store.get_expected(key) or b"")
        if found == board_len:
            return
        if found is not None:
            raise InputError(
                f"{store.url} holds rows with dataBoardLen = {found}, such as {key}, and this config has {board_len}. "
                f"KataGo's shuffler cannot mix them: use another store, or set dataBoardLen = {found}"
            )


def _board_len(npz: bytes) -> int | None:
    try:
        with zipfile.ZipFile(io.BytesIO(npz)) as archive:
            name = next((name for name in archive.namelist() if name.startswith("valueTargetsNCHW")), "")
            with archive.open(name) as array:
                shape = re.search(rb"'shape':\s*\(\s*\d+,\s*\d+,\s*(\d{1,3})", array.read(512))
    except (zipfile.BadZipFile, zlib.error, KeyError, EOFError, ValueError, RuntimeError):
        return None  # for `verify` to report
    return int(shape[1]) if shape else None
