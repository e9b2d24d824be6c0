"""Reword the library's messages for a visitor, who has neither flags nor paths."""

import os
import re
import tempfile
from pathlib import Path

_NEXT_STEPS = {
    r"; --allow-truncated.*": ". Upload the whole file.",
    r"(not an image, or its header is damaged|the file is empty)$": r"\1. Use a photo such as a JPEG, PNG or HEIC.",
    r"(cannot be read as a video \(.*\))$": r"\1. Use a video such as an MP4 or MOV.",
    r"(larger than the limit of \d+ megapixels)$": r"\1. Scale it down.",
    r", or on the command line give --labels.*": ", and zip them again.",
    r"To pick one, give its path.*": "Zip just one of them.",
    r"Unzip it and give the folder, or zip it again with ordinary Deflate\.": "Zip it again with ordinary Deflate, "
    "as 7-Zip and macOS do by default.",
    r"(is not a zip file, or it is cut short|holds no images)\.": r"\1. Upload a zip with one folder for each class.",
    r"(\(The labels were read from .*\))$": r"\1 Rename them in the zip, or choose a model that has these classes.",
    r"--mask-classes needs": "Predicting only the zip's classes needs",
    r" Give the names in words with --class-names\.": " Write the names in words.",
    r"(\S+ needs .*), which .* does not offer\.": r"\1, which this model lacks. Choose another method or model.",
    r"--per-image leaves": "The setting “One photo at a time” leaves",
    r"say so with --only-labelled-classes": "tick “Only the zip's classes occur” under Settings",
    r" \(--max-class-loss 1\)": "",
    r"^tune (needs|takes)": r"A recipe \1",
    r"Try --precision fp32\.": "Choose another model.",
}


def in_app_terms(message: str) -> str:
    uploads = Path(os.environ.get("GRADIO_TEMP_DIR") or Path(tempfile.gettempdir(), "gradio"))
    for folder in (uploads.resolve(), uploads):
        message = re.sub(re.escape(str(folder)) + r"[\\/][0-9a-f]{64}[\\/]", "", message)
    # Of any other path, only the file's own name is left.
    message = re.sub(r"(?<![^\s('\"])(?:[A-Za-z]:)?[\\/](?:[^\s\\/]+[\\/])+", "", message)
    for pattern, replacement in _NEXT_STEPS.items():
        message = re.sub(pattern, replacement, message)
    return message
