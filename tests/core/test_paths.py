import os
import time

from stabletta.core.paths import forget_old


def test_only_old_files_and_folders_of_a_cache_are_forgotten(tmp_path):
    for name, days in (("old", 8), ("new", 6)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "0.jpg").touch()
        (tmp_path / f"{name}.bin").touch()
        for entry in (name, f"{name}.bin"):
            os.utime(tmp_path / entry, (time.time() - days * 86400,) * 2)
    forget_old(tmp_path / "missing", 7)
    forget_old(tmp_path, 7)
    assert sorted(entry.name for entry in tmp_path.rglob("*")) == ["0.jpg", "new", "new.bin"]
