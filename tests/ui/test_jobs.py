"""A drawing can get no result but that of its own inputs."""

import threading
import time
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stabletta import StablettaError
from stabletta.ui.screen.jobs import Computation, Jobs, Pending


def ask(jobs, work, *arguments, attempt=0):
    with jobs.drawing("tab", attempt):
        try:
            return jobs.result(work, *arguments)
        except (Pending, StablettaError) as reason:
            return reason


def settled(jobs, *question, **named):
    while True:
        answer = ask(jobs, *question, **named)
        if not jobs.is_busy:
            return answer
        time.sleep(0.001)


def count(_, letter, amount, known):
    for reached in range(known.amount if known else 0, amount):
        time.sleep(0.001)
        known = SimpleNamespace(amount=reached + 1, text=(known.text if known else "") + letter)
        yield known


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(1, 6), st.integers(0, 4)), min_size=1, max_size=10))
def test_whatever_the_timing_an_answer_belongs_to_the_last_question(questions):
    jobs, work = Jobs(None, {}), Computation(count, "short")
    for letter, amount, pause in questions:
        answer = ask(jobs, work, letter, amount)
        if not isinstance(answer, Pending):
            assert set(answer.value.text) == {letter}
        time.sleep(pause / 1000)
    assert settled(jobs, work, letter, amount).value.text.startswith(letter * amount)


def test_work_that_is_no_longer_asked_for_stops():
    started, stopped = threading.Event(), threading.Event()

    def endless(*_):
        try:
            while True:
                started.set()
                yield 1
        finally:
            stopped.set()

    jobs = Jobs(None, {})
    ask(jobs, Computation(endless, "long"), "a")
    assert started.wait(60)
    with jobs.drawing("another tab"):
        assert not stopped.wait(0.05)
    with jobs.drawing("tab"):
        pass
    assert stopped.wait(60)


@pytest.mark.parametrize(
    ("error", "told"), [(StablettaError("No such class."), "No such class"), (KeyError("secret"), "its log")]
)
def test_a_failure_stands_until_another_attempt(error, told):
    errors = [error]

    def fails_once(*_):
        if errors:
            raise errors.pop()
        yield "fine"

    jobs, work = Jobs(None, {}), Computation(fails_once, "short")
    assert told in str(settled(jobs, work, "a")) and told in str(settled(jobs, work, "a"))
    assert settled(jobs, work, "a", attempt=1).value == "fine"
