"""Opens a file as text, whatever its compression and encoding."""

import bz2
import codecs
import gzip
import io
import lzma
import zlib
from typing import cast

import chardet

from agent.model.errors import UserError

READ_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError, UnicodeError)
UNDECODABLE = "\udcff"
"""Stands for bytes that are not of the encoding. They do no harm in a title, or in a column that is not read."""
CODE_PAGE = "cp1252"
"""The only one on offer: a few names among digits are too little to tell code pages apart."""
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", CODE_PAGE)
_SAMPLE_BYTES = 2**16
_MARK_UNDECODABLE = "daemonfit-undecodable"

codecs.register_error(_MARK_UNDECODABLE, lambda error: (UNDECODABLE, cast(UnicodeDecodeError, error).end))


class _AsUtf8(io.BufferedIOBase):
    """ASCII passes as it is, so the encoding is detected where it first matters, however late in the file that is."""

    name = "trace"

    def __init__(self, stream: io.BufferedReader, encoding: str | None) -> None:
        self.detected: str | None = None
        self._stream = stream
        self._decoder = _decoder(encoding) if encoding else None

    def readable(self) -> bool:
        return True

    def read1(self, size: int = -1, /) -> bytes:
        block = self._stream.read1(size)
        if self._decoder is None:
            if block.isascii() and b"\0" not in block:
                return block
            block += self._stream.read(_SAMPLE_BYTES)
            found = chardet.detect(block, include_encodings=_ENCODINGS, compat_names=False)
            self.detected = found["encoding"] or CODE_PAGE
            self._decoder = _decoder(self.detected)
        # Part of a character gives no text yet, which must not look like the end.
        while not (text := self._decoder.decode(block, final=not block)) and block:
            block = self._stream.read1(size)
        return text.encode(errors="surrogatepass")

    def read(self, size: int | None = -1, /) -> bytes:
        return b"".join(iter(self.read1, b"")) if size is None or size < 0 else self.read1(size)


class DecodedText(io.TextIOWrapper):
    def __init__(self, stream: io.BufferedReader, encoding: str | None) -> None:
        self._source = _AsUtf8(stream, encoding)
        super().__init__(self._source, encoding="utf-8", errors="surrogatepass", newline="")

    @property
    def is_guess(self) -> bool:
        """Unicode shows itself, but nearly any bytes fit a code page."""
        return self._source.detected == CODE_PAGE


def open_text(raw: io.BufferedReader, encoding: str | None = None) -> DecodedText:
    """Goes by content, not by name: browsers unpack `.gz` files and keep the name."""
    stream = _unpacked(raw)
    if stream.peek(4).startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise UserError("this is a spreadsheet or a zip archive; save or unpack it as CSV")
    return DecodedText(stream, encoding)


def _unpacked(raw: io.BufferedReader) -> io.BufferedReader:
    start = raw.peek(6)
    if start.startswith(b"\x1f\x8b"):
        return cast(io.BufferedReader, gzip.GzipFile(fileobj=raw))
    if start.startswith(b"BZh"):
        return cast(io.BufferedReader, bz2.BZ2File(raw))
    if start.startswith(b"\xfd7zXZ"):
        return cast(io.BufferedReader, lzma.LZMAFile(raw))
    return raw


def _decoder(encoding: str) -> codecs.IncrementalDecoder:
    return codecs.getincrementaldecoder(encoding)(_MARK_UNDECODABLE)
