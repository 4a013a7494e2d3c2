"""How a text file was saved: its encoding and its line ends."""

import codecs
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

from lab.data.rows import MAX_ROW_CHARACTERS, BadFile

_CHUNK = 1 << 20
# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]
_LEGACY = [
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874"),
    *("cp932", "euc_jp", "gb18030", "cp949", "big5", "koi8_r", "mac_roman"),
]
# What other encodings look like when they are read as Western European.
_NOT_WESTERN = re.compile(
    r"\ufffd|[^\x00-\x7f]{4}|[a-z][À-ÖØ-ÞŽŠŒŸ]|[A-Za-z][³¹¿±¶¼¾¥£¯ˆ˜‡†‰‚„ƒ][A-Za-z]|(?:^|\s)[^\x00-\x7f]{3}\s"
)
_RESAVE = "Save it as UTF-8 and try again."


@dataclass(frozen=True)
class Saved:
    encoding: str
    guessed: bool
    foreign_line_ends: bool
    """Whether every line break is CRLF, or every one is CR: a system's doing, not the writer's."""
    lines: int


def examine(file: IO[bytes]) -> Saved:
    """Read the whole file once, so that a stray byte near its end stops the import before it starts."""
    file.seek(0)
    head = file.read(_CHUNK)
    declared = next((name for mark, name in _MARKS if head.startswith(mark)), None) or _wide(head)
    if not declared and len(re.findall(rb"[\x00-\x06\x0e-\x1a]", head[:4096])) > max(
        16, len(head[:4096]) / 12
    ):
        raise BadFile("is not text, nor a format that the lab reads. Save it as CSV, JSON Lines or xlsx.")
    try:
        return _scan(file, declared or "utf-8", guessed=False)
    except UnicodeError as error:
        if declared:
            raise BadFile(
                f"is damaged: it starts as {declared.upper()} but does not stay so. {_RESAVE}"
            ) from error
    encoding = _guess(file)
    try:
        return _scan(file, encoding, guessed=True)
    except UnicodeError as error:
        raise BadFile(f"mixes text encodings. {_RESAVE}") from error


class Text(io.TextIOWrapper):
    """The file as text from its start. The file stays its owner's to close."""

    def __init__(self, file: IO[bytes], saved: Saved, *, exact_line_ends: bool = False) -> None:
        file.seek(0)
        keep = exact_line_ends and not saved.foreign_line_ends
        super().__init__(file, saved.encoding, newline="" if keep else None)

    def close(self) -> None:
        """Leave the file open."""

    def lines(self) -> Iterator[str | None]:
        """Each line, or None in place of one that is over the limit, which is never held in memory."""
        while line := self.readline(MAX_ROW_CHARACTERS + 2):
            if len(line) <= MAX_ROW_CHARACTERS + 1:
                yield line
                continue
            yield None
            while line and line[-1] not in "\r\n":
                line = self.readline(_CHUNK)


def _wide(head: bytes) -> str | None:
    """UTF-16 without its mark shows as a zero in every other byte."""
    even, odd = head[:4096:2], head[1:4096:2]
    if len(odd) < 2:
        return None
    if odd.count(0) > len(odd) * 0.6 and even.count(0) < len(even) * 0.1:
        return "utf-16-le"
    if even.count(0) > len(even) * 0.6 and odd.count(0) < len(odd) * 0.1:
        return "utf-16-be"
    return None


def _scan(file: IO[bytes], encoding: str, *, guessed: bool) -> Saved:
    file.seek(0)
    decoder = codecs.getincrementaldecoder(encoding)()
    feeds = returns = both = 0
    last = ""
    while chunk := file.read(_CHUNK):
        text = decoder.decode(chunk)
        feeds += text.count("\n")
        returns += text.count("\r")
        both += (last + text).count("\r\n")
        last = text[-1:]
    decoder.decode(b"", final=True)
    return Saved(encoding, guessed, feeds == returns == both or not feeds, feeds + returns - both)


def _guess(file: IO[bytes]) -> str:
    """The encoding of a file that is not valid UTF-8, judged from its lines that are not ASCII."""
    file.seek(0)
    sample, first_bad, good = b"", 0, 0
    for number, line in enumerate(iter(lambda: file.readline(_CHUNK), b""), 1):
        if line.isascii():
            continue
        text = line.decode("utf-8", "replace")
        bad = text.count("\ufffd")
        good += len(text) - len(text.encode("ascii", "ignore")) > 2 * bad
        if bad:
            first_bad = first_bad or number
            sample += line
            if len(sample) > 100_000:
                break
    if good >= max(1, sample.count(b"\n") / 4):
        raise BadFile(
            f"line {first_bad}: the file is UTF-8, but this line is not. Retype or remove the line."
        )
    western = sample.decode("cp1252", "replace")
    unusual = sum(not character.isascii() for character in western)
    if len(_NOT_WESTERN.findall(western)) <= unusual // 50 and "\ufffd" not in western:
        return "cp1252"

    from charset_normalizer import from_bytes

    best = from_bytes(sample, cp_isolation=_LEGACY, preemptive_behaviour=False).best()
    # A few letters fit many encodings equally well, and a wrong guess would be stored for good.
    if best is None or unusual < 40:
        raise BadFile(f"line {first_bad}: the text is not UTF-8, and its encoding is not clear. {_RESAVE}")
    return best.encoding
