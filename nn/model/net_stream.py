"""Reads the words and weights of a net file incrementally, so that a wrong or malicious file is rejected cheaply."""

import gzip
import io
import math
import re
import zlib
from typing import BinaryIO

import numpy as np

from katafleet.common.errors import InputError
from katafleet.nn.model.description import Floats

MAX_NET_BYTES = 2 << 30
"""The limit on a net file's size as stored."""
MAX_WEIGHTS = 480_000_000
"""The limit on a net's weights: six times b28c512nbt's, and in FP32 about as much as one ONNX model can hold."""
MAX_LAYER_WEIGHTS = 1 << 26
MAX_INFLATION = 50
"""The limit on a file's compression ratio. Binary weights barely compress, and text weights about threefold."""
_FREE_INFLATED_BYTES = 32 << 20
_NEGLIGIBLE = 1e-18
"""Smaller weights are read as zero.

Weight decay leaves many far below this. They change no result, but subnormal products slow Intel CPUs.
"""
_MAX_WORD = 256
_CHUNK = 1 << 20
_BINARY_MARK = b"@BIN@"
_WORD = re.compile(rb"\s*(\S*)")

_FOREIGN = (
    (
        rb"PK\x03\x04.*data\.pkl|\x80[\x02-\x05]",
        "a PyTorch checkpoint: convert it with KataGo's export_model_pytorch.py",
    ),
    (rb"PK\x03\x04", "a zip archive: unpack it and name the net inside"),
    (
        rb"\s*<(!doctype html|html|head|body|!--)",
        "an HTML page: download the net itself, not the page that links to it",
    ),
    (rb"\s*<", "an XML document, perhaps a server's error message: download the net again"),
    (rb"version https://git-lfs", "a Git LFS pointer: fetch the net with `git lfs pull`"),
    (rb"\s*[{\[]", "JSON: name the net's .bin.gz file"),
    (rb"\s*\(\s*;", "an SGF game record: name the net's .bin.gz file"),
    (rb"\x1f\x8b", "compressed twice: unpack it once with gunzip"),
    (rb"BZh\d|\xfd7zXZ|\x28\xb5\x2f\xfd", "compressed with something other than gzip: unpack it first"),
    (rb".{257}ustar", "a tar archive: unpack it and name the net inside"),
    (rb"\x08[\x03-\x0f]\x12", "an ONNX model: name the .bin.gz file that it was made from"),
    (rb"[12]\r?\n-?\d+\.\d", "a Leela Zero net: name a KataGo net"),
)


class NetStream:
    """A reader of a net file's words and weights. It detects gzip, binary and text from the contents, not the name."""

    def __init__(self, data: bytes, label: str) -> None:
        self.label = label
        self.layer = "the header"
        """The current place in the file, for error messages."""
        self._file: BinaryIO | gzip.GzipFile = io.BytesIO(data)
        if data.startswith(b"\x1f\x8b"):
            self._file = gzip.GzipFile(fileobj=self._file)
        self._bytes_left = _FREE_INFLATED_BYTES + MAX_INFLATION * len(data)
        self._weights_left = MAX_WEIGHTS
        self._buffer, self._position = b"", 0
        start = self._peek(512)
        if not start:
            raise InputError(f"{label} is empty: download or export the net again")
        if start.startswith(b"\xef\xbb\xbf"):
            self._position = 3
        for pattern, what in _FOREIGN:
            if re.match(pattern, self._peek(512), re.DOTALL | re.IGNORECASE):
                raise InputError(f"{label} is not a KataGo net but {what}")

    def damaged(self, problem: str) -> InputError:
        return InputError(f"{self.label} is damaged at {self.layer}: {problem}. Download or export the net again")

    def word(self) -> str:
        """Read the next word, with anything unprintable escaped. Returns an empty string at the end of the file."""
        match = _WORD.match(self._peek(2 * _MAX_WORD))
        assert match is not None
        self._position += match.end()
        return repr(match[1])[2:-1]

    def required_word(self) -> str:
        if word := self.word():
            return word
        raise self._truncated()

    def start_layer(self) -> None:
        self.layer = f"layer {self.required_word()[:80]}"

    def integer(self, what: str, low: int, high: int) -> int:
        word = self.required_word()
        if not re.fullmatch(r"-?\d{1,18}", word):
            raise self.damaged(f"{what} should be a whole number, not '{word[:40]}'")
        if not low <= int(word) <= high:
            raise self.damaged(f"{what} is {word}, but must be {low if low == high else f'from {low} to {high}'}")
        return int(word)

    def flag(self, what: str) -> bool:
        return bool(self.integer(what, 0, 1))

    def positive(self, what: str, high: float = 1e30) -> float:
        word = self.required_word()
        try:
            if 0 < float(word) <= high:
                return float(word)
        except ValueError:
            pass
        raise self.damaged(f"{what} should be a number above 0 and at most {high:g}, not '{word[:40]}'")

    def floats(self, *shape: int) -> Floats:
        """Read an array of weights, in binary or text form, and check that they are finite."""
        count = math.prod(shape)
        self._weights_left -= count
        if count > MAX_LAYER_WEIGHTS or self._weights_left < 0:
            raise InputError(
                f"{self.label} is too large at {self.layer}: "
                f"a layer may have {MAX_LAYER_WEIGHTS:,} weights and a net {MAX_WEIGHTS:,}"
            )
        ahead = self._peek(_MAX_WORD)
        if ahead.lstrip().startswith(_BINARY_MARK):
            self._position += ahead.index(_BINARY_MARK) + len(_BINARY_MARK)
            weights = self._binary_floats(count)
        else:
            weights = self._text_floats(count)
        return np.where(np.abs(self.finite(weights)) < _NEGLIGIBLE, np.float32(0), weights).reshape(shape)

    def finite(self, weights: Floats) -> Floats:
        if not np.isfinite(weights).all():
            raise InputError(f"{self.label} has non-finite weights at {self.layer}: use an earlier net of that run")
        return weights

    def finish(self) -> None:
        """Read to the end, which is also what makes gzip compare its checksum."""
        self.layer = "its end"
        while rest := self._peek(_CHUNK):
            if rest.strip():
                raise self.damaged("more data follows the last layer")
            self._position += len(rest)

    def _binary_floats(self, count: int) -> Floats:
        data = self._peek(4 * count)
        if len(data) < 4 * count:
            raise self._truncated()
        self._position += len(data)
        return np.frombuffer(data, "<f4").astype(np.float32, copy=False)

    def _text_floats(self, count: int) -> Floats:
        parts = []
        while count:
            wanted = min(_CHUNK, 2 * _MAX_WORD + 32 * count)
            text = self._peek(wanted)
            words = text.split(None, count)
            # The last piece is either what follows these weights, or a word that may go on beyond `text`.
            unread = words.pop() if words and (len(words) > count or len(text) == wanted) else b""
            if not words:
                raise self._truncated() if len(text) < wanted else self.damaged("weights are missing")
            self._position += text.rindex(unread)
            try:
                with np.errstate(over="ignore"):
                    parts.append(np.array(list(map(float, words)), np.float32))
            except ValueError:
                if _BINARY_MARK.startswith(text.strip()):
                    raise self._truncated() from None
                raise self.damaged("a weight is not a number") from None
            count -= len(words)
        return np.concatenate(parts)

    def _peek(self, size: int) -> bytes:
        """Return the next `size` bytes without consuming them, or fewer at the end of the file."""
        missing = self._position + size - len(self._buffer)
        if missing > 0:
            pieces = [self._buffer[self._position :]]
            while missing > 0 and (piece := self._read_chunk()):
                pieces.append(piece)
                missing -= len(piece)
            self._buffer, self._position = b"".join(pieces), 0
        return self._buffer[self._position : self._position + size]

    def _read_chunk(self) -> bytes:
        try:
            piece = self._file.read(_CHUNK)
        except EOFError:
            raise InputError(f"{self.label} is truncated: download or copy it again") from None
        except (OSError, zlib.error) as error:
            raise InputError(f"{self.label} is a damaged gzip file ({error}): download or copy it again") from None
        self._bytes_left -= len(piece)
        if self._bytes_left < 0:
            raise InputError(f"{self.label} unpacks to over {MAX_INFLATION} times its size, as no real net does")
        return piece

    def _truncated(self) -> InputError:
        return InputError(f"{self.label} is truncated at {self.layer}: download or copy it again")
