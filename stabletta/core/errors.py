"""The one exception and the one warning that are meant for users' eyes."""

import math
import re
import warnings
from collections.abc import Collection
from difflib import get_close_matches
from numbers import Real
from typing import Literal

Situation = Literal[
    "not an image",
    "truncated image",
    "huge image",
    "not a video",
    "not a zip",
    "zip method",
    "no images",
    "no labels",
    "several splits",
    "one class",
    "few classes",
    "coded names",
    "method unfit",
    "not finite",
    "unreadable files",
    "class loss",
    "absent classes",
    "needs a set",
    "needs checks",
    "needs labels",
    "needs passes",
    "needs time",
]
"""What a message is about, where the next step depends on whether its reader has flags and paths or a browser."""
# OpenVINO opens its errors with lines that only say where in its source they arose.
_PLACE_IN_CODE = re.compile(r"(Exception from|Check '.*' failed at) \S+:\d+:|FrontEnd API failed with \w+:?")


class Message(str):
    """A finding followed by the next step on the command line or in Python.

    It keeps its `finding` and its `situation`, so that the app can name a next step of its own.
    """

    finding: str
    situation: Situation

    def __new__(cls, finding: str, situation: Situation, next_step: str = "") -> "Message":
        message = super().__new__(cls, finding + next_step)
        message.finding, message.situation = finding, situation
        return message

    def __getnewargs__(self) -> tuple[str, Situation, str]:  # type: ignore[override]
        return self.finding, self.situation, self.removeprefix(self.finding)


def about(name: str, message: str) -> str:
    """Put the name of a file before a message, which keeps its situation."""
    if isinstance(message, Message):
        return Message(f"{name}: {message.finding}", message.situation, message.removeprefix(message.finding))
    return f"{name}: {message}"


class StablettaError(ValueError):
    """A mistake in the input or the settings. The message is one line and names the cause.

    Example:
        >>> try:
        ...     stabletta.load_image(b"", name="upload.jpg")
        ... except stabletta.StablettaError as error:
        ...     print(error)
        upload.jpg: the file is empty
    """

    @property
    def message(self) -> str:
        """The message as it was given, so that a `Message` keeps its parts."""
        return self.args[0]


class StablettaWarning(UserWarning):
    """Something that the user should know about work that goes on, such as a guess or a file left out.

    Example:
        >>> import warnings
        >>> with warnings.catch_warnings(action="error", category=stabletta.StablettaWarning):  # Stop instead.
        ...     picture = stabletta.load_image("photo.jpg")
    """


def warn(message: str) -> None:
    warnings.warn(message, StablettaWarning, stacklevel=3)


def first_line(error: BaseException) -> str:
    """Cut another library's error down to fit in a one-line message. A line that ends in a colon runs on."""
    lines, said = [line.strip() for line in str(error).splitlines() if line.strip()], []
    # OpenVINO's converter sums up its causes at the end.
    for line in lines[lines.index("Summary:") + 1 :] if "Summary:" in lines else lines:
        if not _PLACE_IN_CODE.fullmatch(line):
            said.append(line.removeprefix("-- "))
            if not line.endswith(":"):
                break
    return " ".join(said) or type(error).__name__


def require_choice(what: str, value: object, choices: Collection[str]) -> None:
    if isinstance(value, str) and value in choices:
        return
    close = get_close_matches(str(value), list(choices), n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    raise StablettaError(f"Unknown {what} {value!r}.{hint} Choose from: {', '.join(choices)}.")


def require_range(what: str, value: object, low: float, high: float | None = None, *, whole: bool = True) -> None:
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        inside = math.isfinite(number) and low <= number <= (math.inf if high is None else high)
        if inside and (not whole or number.is_integer()):
            return
    span = f" from {low} to {high}" if high is not None else f" of at least {low}" if low > -math.inf else ""
    raise StablettaError(f"{what} must be a {'whole ' if whole else ''}number{span}, not {value!r}.")
