"""A drawing can get no result but that of its own inputs, and work goes on from turn to turn."""

from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stabletta import StablettaError
from stabletta.ui.screen.jobs import Jobs, Pending
from stabletta.ui.work import computation
from stabletta.ui.work.computation import LONG, Computation
from stabletta.ui.work.reporting import with_progress


def ask(jobs, work, *arguments, attempt=0):
    with jobs.drawing("tab", attempt):
        try:
            return jobs.result(work, *arguments)
        except (Pending, StablettaError) as reason:
            return reason


def settled(jobs, *question, **named):
    while ask(jobs, *question, **named) and jobs.is_waiting(LONG):
        list(jobs.take_turn(LONG))
    return ask(jobs, *question, **named)


def count(_, letter, turn):
    known = turn.known
    for reached in turn.steps(range(known.amount if known else 0, turn.amount)):
        known = SimpleNamespace(amount=reached + 1, text=(known.text if known else "") + letter)
        yield known


@given(
    st.lists(st.tuples(st.sampled_from("abc"), st.integers(1, 6), st.integers(0, 5)), min_size=1, max_size=10),
    st.sampled_from([0, 60]),
)
def test_whatever_the_timing_an_answer_belongs_to_the_last_question(questions, turn_seconds):
    jobs, work, turns = Jobs(None, {}), Computation(count, LONG, "Counting…"), []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(computation, "TURN_SECONDS", turn_seconds)
        for letter, amount, steps in questions:
            answer = ask(jobs, work, letter, amount)
            assert isinstance(answer, Pending) or set(answer.value.text) == {letter}
            turns.append(jobs.take_turn(LONG))
            for turn in turns * steps:
                next(turn, None)
        for turn in turns:
            list(turn)
        assert settled(jobs, work, letter, amount).value.text.startswith(letter * amount)


def test_work_that_is_no_longer_asked_for_stops_and_leaves_no_files():
    folders = []

    def endless(_host, _inputs, turn):
        folders.append(turn.folder)
        while True:
            yield 1

    jobs = Jobs(None, {})
    ask(jobs, Computation(endless, LONG, ""), "a")
    turn = jobs.take_turn(LONG)
    next(turn), next(turn)
    with jobs.drawing("another tab"):
        assert next(turn, "ended") is None and folders[0].is_dir()
    with jobs.drawing("tab"):
        pass
    assert next(turn, "ended") == "ended" and not folders[0].exists()


def test_a_visitor_who_changes_a_choice_keeps_the_turn_that_they_waited_for():
    jobs, work = Jobs(None, {}), Computation(count, LONG, "Counting…")
    assert ask(jobs, work, "a", 2).is_in_line
    turn = jobs.take_turn(LONG)
    ask(jobs, work, "b", 2)
    list(turn)
    assert ask(jobs, work, "b", 2).value.text == "bb"


def test_a_call_that_keeps_its_steps_gets_further_in_each_turn_however_short(monkeypatch):
    monkeypatch.setattr(computation, "TURN_SECONDS", 0)
    reached = []

    def work(_host, _inputs, turn):
        def call(advance):
            reached.append(turn.reached)
            for step in range(5):
                (turn.folder / str(step)).touch()
                advance(0.2)
            return len(list(turn.folder.iterdir()))

        yield (yield from with_progress("Working…", call, turn))

    assert settled(Jobs(None, {}), Computation(work, LONG, ""), "a").value == 5
    assert reached == pytest.approx([0, 0.2, 0.4, 0.6, 0.8])


@pytest.mark.parametrize(
    ("error", "told"), [(StablettaError("No such class."), "No such class"), (KeyError("secret"), "its log")]
)
def test_a_failure_stands_until_another_attempt(error, told):
    errors = [error]

    def fails_once(*_):
        if errors:
            raise errors.pop()
        yield "fine"

    jobs, work = Jobs(None, {}), Computation(fails_once, LONG, "")
    assert told in str(settled(jobs, work, "a")) and told in str(settled(jobs, work, "a"))
    assert settled(jobs, work, "a", attempt=1).value == "fine"
