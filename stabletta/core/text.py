"""Users' text, made safe to show."""

import re
from collections.abc import Sequence

# Control codes, line separators, marks that reverse the direction of text, and bytes that were not UTF-8.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: object) -> str:
    """Return text on one line, with whatever a terminal would act on written as an escape like `\\n`."""
    return _UNSAFE.sub(lambda found: _escaped(found[0]), str(text))


def listing(names: Sequence[str], most: int = 10) -> str:
    """Join the first names, and say how many more there are."""
    return ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)


def counted(count: int, thing: str, plural: str = "s") -> str:
    return f"{count:,} {thing}{plural * (count != 1)}"


def _escaped(character: str) -> str:
    # Python reads a byte of a file's name that is not UTF-8 as one of these surrogates.
    if "\udc80" <= character <= "\udcff":
        return f"\\x{ord(character) - 0xDC00:02x}"
    return character.encode("unicode_escape").decode()
