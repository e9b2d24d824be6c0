"""Peak memory of `eval` on 1,000 and on 10,000 images, workers included.

python benchmarks/memory.py CLASS_FOLDERS [options of eval]
"""

import itertools
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from stabletta.imaging.images import list_images


def peak_megabytes(source: Path, count: int, options: list[str]) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        for number, name in zip(range(count), itertools.cycle(list_images(source))):
            link = Path(scratch, "data", name).with_stem(str(number))
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(source.resolve() / name)
        command = [sys.executable, "-m", "stabletta", "eval", f"{scratch}/data", "--out", f"{scratch}/out", *options]
        process, peak = psutil.Popen(command, stdout=subprocess.DEVNULL), 0
        while process.poll() is None:
            with suppress(psutil.Error):
                # Proportional sizes, since forked workers share most of their pages.
                peak = max(peak, sum(one.memory_full_info().pss for one in [process, *process.children()]))
            time.sleep(0.5)
        if process.returncode:
            sys.exit(process.returncode)
    return peak / 1e6


if __name__ == "__main__":
    few, many = (peak_megabytes(Path(sys.argv[1]), count, sys.argv[2:]) for count in (1_000, 10_000))
    print(f"1,000 images: {few:.0f} MB. 10,000 images: {many:.0f} MB ({many / few - 1:+.1%}).")
