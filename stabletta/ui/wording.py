"""The library's messages, with next steps for a visitor, who has neither flags nor paths."""

import re

from stabletta.core.errors import Message, Situation
from stabletta.ui.uploads import upload_folder

_ZIP_OF_FOLDERS = " Upload a zip with one folder for each class."
NEXT_STEPS: dict[Situation, str] = {
    "not an image": ". Use a photo such as a JPEG, PNG or HEIC.",
    "truncated image": ". Upload the whole file.",
    "huge image": ". Scale it down.",
    "not a video": ". Use a video such as an MP4 or MOV.",
    "not a zip": _ZIP_OF_FOLDERS,
    "zip method": " Zip it again with ordinary Deflate, as 7-Zip and macOS do by default.",
    "no images": _ZIP_OF_FOLDERS,
    "no labels": ", and zip them again.",
    "several splits": " Zip just one of them.",
    "one class": " Untick “Predict only the classes in the zip” under Settings.",
    "few classes": " To limit the answers to them, tick “Predict only the classes in the zip” under Settings.",
    "coded names": " Write the names in words.",
    "method unfit": " Choose another method or model.",
    "not finite": " Choose another model.",
    "unreadable files": ". The end of this report names them.",
    "class loss": "",
    "absent classes": " If no other class can occur, tick “Only these pictures' classes occur” under Settings.",
    "needs a set": "",
    "needs checks": " Answer about 100 under Check, and start again.",
    "needs labels": " Answer a few questions under “Ask me”, and start again.",
    "needs passes": " Allow two passes under Settings.",
    "needs time": " Settings allows more minutes.",
}
_FOLDERS_OF_A_PATH = re.compile(r"(?<![^\s('\"])(?:[A-Za-z]:)?[\\/](?:[^\s\\/]+[\\/])+")


def in_app_terms(message: str) -> str:
    """Return a message with the app's own next step. Of a path on the server, only the file's name is left."""
    if isinstance(message, Message):
        message = message.finding + NEXT_STEPS[message.situation]
    # The pattern stops at a space, which the folder of the uploads may hold.
    return _FOLDERS_OF_A_PATH.sub("", message.replace(str(upload_folder()), "/uploads"))
