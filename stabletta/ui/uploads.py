"""The files that a visitor has sent. They are the only files of the server that a request may name."""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

MOST_UPLOAD_MB = 100


@dataclass(frozen=True)
class Upload:
    """Files that were chosen together, as the browser describes them."""

    key: str
    names: tuple[str, ...]
    paths: tuple[str, ...]
    """They are empty until all the files have arrived."""
    problem: str

    @classmethod
    def read(cls, sent: Any) -> "Upload | None":
        """Return the upload that a choice holds, or None if it holds something else."""
        if not isinstance(sent, dict):
            return None
        lists = (sent.get(field) for field in ("names", "paths"))
        names, paths = (tuple(map(str, one)) if isinstance(one, list) else () for one in lists)
        return cls(str(sent.get("key")), names, paths, str(sent.get("problem") or ""))


def upload_folder() -> Path:
    """Return where Gradio keeps uploads, by the rule in its guide to environment variables."""
    return Path(os.environ.get("GRADIO_TEMP_DIR") or Path(tempfile.gettempdir(), "gradio")).resolve()


def renewed(*paths: str) -> bool:
    """Tell whether these are all uploads that still exist, and renew them, since Gradio deletes uploads by age."""
    folder = upload_folder()
    try:
        for path in paths:
            file = Path(path).resolve()
            if file.parent.parent != folder or not file.is_file():
                return False
            # Setting the same times changes the time of the last change alone, which Gradio goes by.
            times = file.stat()
            os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))
    except (OSError, ValueError):
        return False
    return True
