"""The store: what models have said about pictures, kept by content in one SQLite file of limited size.

Nothing in it is needed. Whatever is missing or damaged is computed again, so it is safe to delete at any time.
"""

import hashlib
import math
import os
import sqlite3
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cache
from importlib import metadata

from stabletta.core.errors import StablettaError, first_line, warn
from stabletta.core.paths import PACKAGE, cache_folder

FORMAT = 1
LIMIT_VARIABLE = "STABLETTA_STORE_GB"
_USUAL_GIGABYTES = 5
_SECONDS_TO_WAIT = 30
_EVICTED_AT_ONCE = 64
_NO_DAMAGE = (
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_PERM,
    sqlite3.SQLITE_READONLY,
)
# The journal is the default kind, since a write-ahead log does not work on network disks. Nothing waits for the disk:
# a killed process loses nothing, and what a power cut damages fails its checksum.
_SET_UP = """
    PRAGMA auto_vacuum = FULL;
    CREATE TABLE IF NOT EXISTS entries (key BLOB PRIMARY KEY, used REAL, checksum INTEGER, value BLOB);
    CREATE INDEX IF NOT EXISTS by_use ON entries (used);
"""
_EVICT = "DELETE FROM entries WHERE rowid IN (SELECT rowid FROM entries WHERE used < ? ORDER BY used LIMIT ?)"


def key_of(*parts: object) -> bytes:
    """Return the key for something that depends on these parts. Their `repr` must describe them fully."""
    return hashlib.sha256(_code_stamp() + ascii(parts).encode()).digest()[:16]


class Store:
    """One run's use of the store. It makes room by dropping what earlier runs used longest ago.

    It never drops what this run has used: a run that is larger than the store would otherwise, when it is resumed,
    drop each entry just before it is needed.
    """

    def __init__(self) -> None:
        self.path = cache_folder("store") / f"outputs-{FORMAT}.sqlite"
        self.limit = _limit_in_bytes()
        self._began = time.time()
        self._can_read = self._can_write = self.limit > 0

    def get(self, keys: Sequence[bytes]) -> list[bytes | None]:
        """Return the value for each key, or None where there is none that is whole."""
        found: dict[bytes, bytes] = {}
        if self._can_read and self.size:
            with self._forgiving(), self._opened() as database:
                for key in keys:
                    row = database.execute("SELECT checksum, value FROM entries WHERE key = ?", [key]).fetchone()
                    if row and isinstance(row[1], bytes) and row[0] == _checksum(key, row[1]):
                        found[key] = row[1]
                if found and self._can_write:
                    uses = [(time.time(), key, self._began) for key in found]
                    database.executemany("UPDATE entries SET used = ? WHERE key = ? AND used < ?", uses)
        return [found.get(key) for key in keys]

    def put(self, values: Mapping[bytes, bytes]) -> None:
        """Keep these values, if there is room."""
        if not self._can_write:
            return
        rows = [(key, time.time(), _checksum(key, value), value) for key, value in values.items()]
        with self._forgiving(), self._opened() as database:
            database.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?)", rows)
            while self._can_write and _bytes_in_use(database) > self.limit:
                if not database.execute(_EVICT, [self._began, _EVICTED_AT_ONCE]).rowcount:
                    database.rollback()
                    self._can_write = False
                    warn(
                        f"This run has filled the store ({self.limit / 1e9:g} GB), so its later passes are not kept. "
                        f"Set {LIMIT_VARIABLE} to allow more."
                    )

    @property
    def size(self) -> int:
        """The bytes that it takes on disk."""
        try:
            return self.path.stat().st_size
        except OSError:
            return 0

    def count(self) -> int:
        """Return the number of entries."""
        if self.size:
            with self._forgiving(), self._opened() as database:
                return int(database.execute("SELECT count(*) FROM entries").fetchone()[0])
        return 0

    def clear(self) -> None:
        """Delete every entry."""
        for file in self.path.parent.glob("outputs-*.sqlite*"):
            file.unlink(missing_ok=True)

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        """Yield a connection for one transaction, so that threads, forked workers and deletion need no care."""
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with closing(sqlite3.connect(self.path, timeout=_SECONDS_TO_WAIT, isolation_level="IMMEDIATE")) as database:
            database.execute("PRAGMA synchronous = OFF")
            if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'by_use'").fetchall():
                database.executescript(_SET_UP)
            with database:
                yield database

    @contextmanager
    def _forgiving(self) -> Iterator[None]:
        """Go on without the store if it cannot be used, and start it afresh if it is damaged."""
        try:
            yield
        except (sqlite3.Error, OSError, UnicodeDecodeError) as error:
            code = getattr(error, "sqlite_errorcode", 0) % 256
            if isinstance(error, OSError) or code in _NO_DAMAGE:
                if self._can_write:
                    warn(f"Passes are not kept, since {self.path} cannot be written ({first_line(error)}).")
                self._can_write = False
                # A command that was suspended in the middle of a write would hold up every later read too.
                self._can_read &= code != sqlite3.SQLITE_BUSY
            else:
                with suppress(OSError):
                    self.clear()


def _checksum(key: bytes, value: bytes) -> int:
    return zlib.crc32(value, zlib.crc32(key))


def _bytes_in_use(database: sqlite3.Connection) -> int:
    names = "page_count", "freelist_count", "page_size"
    pages, free, page_size = (database.execute(f"PRAGMA {name}").fetchone()[0] for name in names)
    return int((pages - free) * page_size)


def _limit_in_bytes() -> int:
    text = os.environ.get(LIMIT_VARIABLE) or str(_USUAL_GIGABYTES)
    try:
        gigabytes = float(text)
    except ValueError:
        gigabytes = math.nan
    if not 0 <= gigabytes < math.inf:
        raise StablettaError(f"{LIMIT_VARIABLE} must be a number of gigabytes, such as 20 or 0.5, not {text!r}.")
    return round(gigabytes * 1e9)


@cache
def _code_stamp() -> bytes:
    """Hash the code that turns files into outputs, so that an upgrade never reads what other code computed."""
    digest = hashlib.sha256(" ".join(map(metadata.version, ("torch", "pillow"))).encode())
    for folder in ("core", "imaging", "data", "models", "methods", "inference"):
        for file in sorted((PACKAGE / folder).rglob("*.py")):
            digest.update(file.read_bytes())
    return digest.digest()
