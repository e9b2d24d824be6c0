import re
import sys
from importlib import import_module
from pathlib import Path

import pytest

from stabletta.methods import table

GUIDE = Path(__file__).parents[2] / "docs" / "extending.md"


@pytest.fixture
def own_table(monkeypatch):
    """What a test registers is forgotten after it."""
    monkeypatch.setattr(table, "_TABLE", table.table(learned=True))


@pytest.fixture
def guide(own_table, tmp_path, monkeypatch):
    """The guide's blocks of code, with its first saved as the module that it names."""
    blocks = re.findall(r"```\w+\n(.*?)```", GUIDE.read_text(), re.DOTALL)
    (tmp_path / "grey_method.py").write_text(blocks[0])
    monkeypatch.syspath_prepend(tmp_path)
    import_module("grey_method")
    yield blocks
    del sys.modules["grey_method"]
