"""The store by itself: it gives back what was put in or nothing, within its limit."""

import shutil
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stabletta import StablettaError, StablettaWarning
from stabletta.inference.store import LIMIT_VARIABLE, Store, key_of


def entries(numbers):
    return {key_of(number): bytes([number % 256]) * 10_000 for number in numbers}


def held(numbers):
    wanted = entries(numbers)
    found = Store().get(list(wanted))
    assert all(value in (None, own) for value, own in zip(found, wanted.values(), strict=True))
    return [number for number, value in zip(numbers, found, strict=True) if value]


def test_the_entries_that_were_used_longest_ago_make_room(monkeypatch):
    monkeypatch.setenv(LIMIT_VARIABLE, "0.003")
    Store().put(entries(range(200)))
    assert held(range(20)) == list(range(20))
    Store().put(entries(range(200, 320)))
    kept = held(range(320))
    assert Store().size <= 3e6 and {*range(20), *range(150, 320)} <= set(kept) and 20 not in kept


def test_a_run_that_outgrows_it_keeps_its_beginning_and_says_so_once(monkeypatch):
    monkeypatch.setenv(LIMIT_VARIABLE, "0.001")
    for _ in range(2):
        store = Store()
        with pytest.warns(StablettaWarning, match="filled the store") as told:
            for batch in (entries(range(start, start + 10)) for start in range(0, 200, 10)):
                if None in store.get(list(batch)):
                    store.put(batch)
        kept = held(range(200))
        assert len(told) == 1 and store.size <= 1e6 and len(kept) >= 80 and kept == list(range(len(kept)))


@pytest.mark.filterwarnings("ignore::stabletta.StablettaWarning")
@given(st.floats(0, 0.999), st.booleans())
def test_damage_costs_entries_and_never_changes_one(place, cut):
    store = Store()
    store.clear()
    store.put(entries(range(8)))
    data = bytearray(store.path.read_bytes())
    at = int(place * len(data))
    data[at:] = b"" if cut else bytes([data[at] ^ 255]) + data[at + 1 :]
    store.path.write_bytes(data)
    held(range(8))
    # A write may be the first to meet the damage.
    for _ in range(2):
        Store().put(entries(range(8)))
    assert held(range(8)) == list(range(8))


def test_it_can_be_deleted_during_a_run():
    store = Store()
    store.put(entries([1]))
    shutil.rmtree(store.path.parent)
    assert store.get([key_of(1)]) == [None]
    store.put(entries([2]))
    assert held([1, 2]) == [2]


def test_a_command_that_holds_it_locked_is_waited_for_once(monkeypatch):
    store, connect, tries = Store(), sqlite3.connect, []
    store.put(entries([1]))
    monkeypatch.setattr(
        sqlite3, "connect", lambda path, **how: tries.append(path) or connect(path, **how | {"timeout": 0})
    )
    with closing(connect(store.path)) as other, pytest.warns(StablettaWarning, match="locked"):
        other.execute("BEGIN EXCLUSIVE")
        assert [store.get([key_of(1)]) for _ in range(3)] == [[None]] * 3
        store.put(entries([2]))
    assert len(tries) == 1 and held([1]) == [1]


def test_a_cache_that_cannot_be_written_costs_one_notice(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("STABLETTA_CACHE", str(tmp_path / "file"))
    store = Store()
    with pytest.warns(StablettaWarning, match="Passes are not kept") as told:
        store.put(entries([1]))
        store.put(entries([2]))
    assert len(told) == 1 and store.get([key_of(1)]) == [None]


@pytest.mark.parametrize("text", ["5GB", "-1", "nan", "inf"])
def test_a_limit_that_is_no_size_is_named(monkeypatch, text):
    monkeypatch.setenv(LIMIT_VARIABLE, text)
    with pytest.raises(StablettaError, match=f"{LIMIT_VARIABLE} must be a number"):
        Store()
