"""What the headings of a table's columns mean."""

import re
from collections.abc import Sequence

from stabletta.core.errors import StablettaError

LABEL_HEADINGS = ("label", "labels", "wnid", "synset", "class", "classname", "classid", "category", "target", "cls")
GROUP_HEADINGS = ("group", "burst", "sequence", "groupid", "burstid", "sequenceid", "seqid")
FILE_HEADINGS = ("file", "filename", "path", "filepath", "image", "imageid", "imagename", "imagepath", "id", "name")
KAGGLE_HEADING = "predictionstring"
TRUTH_HEADINGS = (
    *("truelabel", "yourlabel", "mylabel", "correctlabel", "actuallabel", "reallabel", "trueclass"),
    *("truth", "groundtruth"),
)
"""These say that they hold the truth, so they come before any other."""
VALUE_HEADINGS = (*TRUTH_HEADINGS, *LABEL_HEADINGS, *GROUP_HEADINGS, KAGGLE_HEADING)
# A table with one of these holds a model's answers, under these headings.
_SIGNS_OF_ANSWERS, _ANSWER_HEADINGS = {"confidence", "plainlabel", "overruled", "passes"}, ("label", "labels")


def plain_heading(cell: str) -> str:
    """Return a heading in lower case, without spaces or punctuation."""
    return re.sub(r"[\W_]", "", cell.casefold())


def label_headings(table: object, headings: Sequence[str]) -> list[str]:
    """Return the headings under which a table may hold true labels, the likeliest first, as `plain_heading` gives them.

    A model's answers are never among them.
    """
    wanted = [*TRUTH_HEADINGS, *LABEL_HEADINGS]
    if not _SIGNS_OF_ANSWERS & set(headings):
        return wanted
    wanted = [heading for heading in wanted if heading not in _ANSWER_HEADINGS]
    if not set(wanted) & set(headings):
        raise StablettaError(
            f"{table} holds a model's answers, which cannot also be the truth. Which column has your own labels? "
            "Head it true_label."
        )
    return wanted
