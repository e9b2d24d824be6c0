"""Take the manual's screenshots again, by going through the tutorial in Chromium with the real models.

python benchmarks/screenshots.py EXAMPLE

EXAMPLE is a fresh folder from docs/make_example.py. It gets the labels that the tutorial asks for, from its truth.csv.
"""

import argparse
import csv
import subprocess
import sys
from pathlib import Path

from harness import chromium, free_port, listening, serving
from playwright.sync_api import Page, expect

IMAGES = Path(__file__).parents[1] / "docs" / "images"
MODEL = ["--model", "shapes.pth", "--architecture", "resnet18", "--class-names", "classes.txt"]
QUESTIONS, CHECKS = 10, 60


def shoot(page: Page, name: str, height: int) -> None:
    page.wait_for_function("() => document.documentElement.dataset.screen === 'settled'")
    page.wait_for_timeout(1500)
    page.screenshot(path=IMAGES / f"{name}.png", clip={"x": 0, "y": 0, "width": 1280, "height": height})


def answer(page: Page, truth: list[str], before: int, count: int) -> None:
    """A picture's address holds its number, which is its row in truth.csv."""
    for done in range(before + 1, before + count + 1):
        address = page.locator(".desk-picture img").get_attribute("src") or ""
        page.keyboard.type(truth[int(address.split("/")[-2])] + "\n")
        expect(page.locator("#label-figures")).to_contain_text(f"{done} of {len(truth)}")


def tutorial(page: Page, example: Path) -> None:
    with (example / "truth.csv").open() as table:
        truth, port = [row["label"] for row in csv.DictReader(table)], free_port()
    command = [sys.executable, "-m", "stabletta", "label", "photos", *MODEL, "--open", "--port", str(port)]
    with listening(subprocess.Popen(command, cwd=example), port):
        page.goto(f"http://127.0.0.1:{port}")
        expect(page.locator("#label-status")).to_contain_text("and the teacher")
        # The question that is on the screen stays there, so a reload shows the first that the teacher has chosen.
        page.reload()
        expect(page.locator(".desk-picture img")).to_be_visible()
        shoot(page, "tutorial-ask", 830)
        answer(page, truth, 0, QUESTIONS)
        page.get_by_role("button", name="Check", exact=True).click()
        expect(page.locator(".desk-about")).to_contain_text("at random")
        answer(page, truth, QUESTIONS, CHECKS)
        shoot(page, "tutorial-check", 830)
        print(page.locator("#label-findings").inner_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("example", type=Path)
    example = parser.parse_args().example
    expect.set_options(timeout=600_000)
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1280, "height": 900}, reduced_motion="reduce")
        tutorial(page, example)
        with serving() as (address, *_):
            page.goto(address)
            expect(page.locator("#classify")).to_contain_text("votes on 32")
            shoot(page, "classify", 832)


if __name__ == "__main__":
    main()
