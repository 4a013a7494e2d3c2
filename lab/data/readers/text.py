"""From bytes to text, in the encoding that the user names or that chardet detects."""

import codecs
import io
import re
from collections.abc import Iterator
from typing import IO

from lab.data.rows import MAX_ROW_CHARACTERS, BadFile, quoted
from lab.errors import LabError

_CHUNK = 1 << 20
# chardet 7 takes short UTF-8 with one NUL for UTF-16 that has no byte-order mark.
_UNMARKED = ("utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")
_ADVICE = "Save it as UTF-8, or name its encoding, as in --encoding cp1251 or --encoding utf-16-le."


class TextFile:
    """A file that is decoded once in full, so that a bad byte near its end stops the import at the start."""

    def __init__(self, file: IO[bytes], encoding: str | None) -> None:
        self._file = file
        self.encoding = encoding or _detect(file)
        self.line_count = 0
        self.notes: list[str] = []
        file.seek(0)
        decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(self.encoding)(), translate=True)
        try:
            while chunk := file.read(_CHUNK):
                text = decoder.decode(chunk)
                if text.count("\0") > 16 + len(text) / 5:  # UTF-16, decoded one byte at a time
                    raise UnicodeError
                self.notes = self.notes or self._sample_line(text)
                self.line_count += text.count("\n")
            decoder.decode(b"", final=True)
        except UnicodeDecodeError as error:
            line = self.line_count + error.object[: error.start].count(b"\n") + 1
            raise BadFile(f"line {line}: the text is not valid {self.encoding}. {_ADVICE}") from error
        except UnicodeError as error:
            raise BadFile(f"is not text in {self.encoding}. {_ADVICE}") from error
        # CRLF or CR throughout is the operating system's doing. In a mixed file, the writer meant each.
        self._mixed_newlines = isinstance(decoder.newlines, tuple)

    def open(self, *, keep_newlines: bool = False) -> IO[str]:
        """The text from its start, after any byte-order mark."""
        self._file.seek(0)
        newline = "" if keep_newlines and self._mixed_newlines else None
        stream = _Unclosed(self._file, self.encoding, newline=newline)
        if stream.read(1) != "\ufeff":
            stream.seek(0)
        return stream

    def lines(self, *, keep_newlines: bool = False) -> Iterator[str | None]:
        """Each line, or None in place of one that is over the limit, which is never held in memory."""
        stream = self.open(keep_newlines=keep_newlines)
        while line := stream.readline(MAX_ROW_CHARACTERS + 2):
            if len(line) <= MAX_ROW_CHARACTERS + 1:
                yield line
                continue
            yield None
            while line and line[-1] not in "\r\n":
                line = stream.readline(_CHUNK)

    def _sample_line(self, text: str) -> list[str]:
        """No detector is always right, so the user is shown the first line that depends on the encoding."""
        if text.isascii() or not (accent := re.search(r"[^\x00-\x7f\ufeff]", text)):
            return []
        start = max(text.rfind("\n", 0, accent.start()) + 1, accent.start() - 40)
        line = self.line_count + text.count("\n", 0, start) + 1
        sample = quoted(text[start : start + 100].partition("\n")[0].lstrip("\ufeff"), 80)
        advice = (
            ""
            if self.encoding.startswith("utf")
            else " If that looks wrong, set another encoding (--encoding)."
        )
        return [f"Decoded as {self.encoding}, so line {line} has {sample}.{advice}"]


class _Unclosed(io.TextIOWrapper):
    def close(self) -> None:
        """The file stays its owner's to close."""


def check_encoding(encoding: str | None) -> None:
    try:
        "a".encode(encoding or "utf-8")
    except (LookupError, ValueError, TypeError):
        raise LabError(
            f"There is no encoding {quoted(encoding)}. Use a name such as utf-8, cp1252, cp1251 or shift_jis."
        ) from None


def _detect(file: IO[bytes]) -> str:
    import chardet

    found = chardet.detect(
        _past_ascii(file),
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        exclude_encodings=_UNMARKED,
        prefer_superset=True,
        compat_names=False,
    )["encoding"]
    if found is None:
        raise BadFile(
            "is not text, nor a format that the lab reads. Save it as CSV, JSON Lines or xlsx, or if it is "
            "text, name its encoding, as in --encoding utf-16-le."
        )
    return found


def _past_ascii(file: IO[bytes]) -> bytes:
    """A sample from the first word that is not ASCII. chardet reads only so much, and it may come late."""
    file.seek(0)
    while chunk := file.read(_CHUNK):
        if not chunk.isascii() and (end := re.search(rb"[^ ]{0,20}[\x80-\xff]", chunk)):
            return chunk[end.start() :] + file.read(_CHUNK)
    return b""
