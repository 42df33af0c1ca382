"""Opens a file as text, whatever its compression and encoding."""

import bz2
import codecs
import gzip
import io
import lzma
import zlib
from typing import IO, cast

from agent.model.errors import UserError

READ_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError, UnicodeError)
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_WINDOWS_FALLBACK = "daemonfit-cp1252"


def open_text(raw: io.BufferedReader) -> IO[str]:
    """Goes by content, not by name: browsers unpack `.gz` files and keep the name."""
    stream = _unpacked(raw)
    start = stream.peek(4)[:4]
    if start == b"PK\x03\x04" or start == b"\xd0\xcf\x11\xe0":
        raise UserError("this is a spreadsheet or a zip archive; save or unpack it as CSV")
    encoding = _encoding(start)
    errors = _WINDOWS_FALLBACK if encoding == "utf-8-sig" else "strict"
    return io.TextIOWrapper(stream, encoding=encoding, errors=errors, newline="")


def _unpacked(raw: io.BufferedReader) -> io.BufferedReader:
    start = raw.peek(6)
    if start.startswith(b"\x1f\x8b"):
        return cast(io.BufferedReader, gzip.GzipFile(fileobj=raw))
    if start.startswith(b"BZh"):
        return cast(io.BufferedReader, bz2.BZ2File(raw))
    if start.startswith(b"\xfd7zXZ"):
        return cast(io.BufferedReader, lzma.LZMAFile(raw))
    return raw


def _encoding(start: bytes) -> str:
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    if start[1::2] == b"\0\0":
        return "utf-16-le"
    return "utf-16-be" if start[::2] == b"\0\0" else "utf-8-sig"


def _as_windows_text(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "backslashreplace"), error.end


codecs.register_error(_WINDOWS_FALLBACK, _as_windows_text)
