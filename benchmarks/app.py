"""How the app responds to one visitor: a redraw on the server, sliders in the browser, and the Adapt tab's demo.

python benchmarks/app.py redraw | slider | adapt
"""

import argparse
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from harness import chromium, report, serving
from playwright.sync_api import Page

# Resolves once the frame that holds the new figures has been painted.
MOVE_SLIDER = """async ([slider, value, figures]) => {
  const redrawn = figures.map(id => new Promise((done, fail) => {
    const figure = document.querySelector(id);
    if (figure.once) figure.once("plotly_react", done);
    else new MutationObserver((_, observer) => done(observer.disconnect()))
      .observe(figure, {subtree: true, childList: true, attributes: true});
    setTimeout(fail, 10000, `${id} was not redrawn`);
  }));
  const input = document.querySelector(`#${slider} input[type=range]`), started = performance.now();
  input.value = value;
  input.dispatchEvent(new Event("input", {bubbles: true}));
  await Promise.all(redrawn);
  await new Promise(done => requestAnimationFrame(() => setTimeout(done)));
  return performance.now() - started;
}"""
VOTE_FIGURES = ["#classify-heat .logit-map", "#classify-curve .chart"]
# Every move changes all of its figures.
SLIDERS = [
    ("Classify", "classify-k", [1, 3, 5, 7, 9] * 8, VOTE_FIGURES),
    ("Classify", "classify-n", [*range(31, 11, -1), *range(13, 33)], VOTE_FIGURES),
    ("Why votes disagree", "why-n", range(33, 73), ["#why-conflict .chart"]),
    ("Duo", "duo-large", [2 + step / 10 for step in range(40)], ["#duo-plane .ring", "#duo-severities .chart"]),
]


def redraw() -> None:
    from stabletta.ui.app import build
    from stabletta.ui.host import Host
    from stabletta.ui.work.computation import SHORT

    screen = build(Host()).screen

    def draw(n: int, k: int) -> dict[str, Any]:
        return screen.reply({"visitor": "benchmark", "choices": {"classify-n": n, "classify-k": k}})

    started = time.perf_counter()
    while draw(64, 10)["waiting"]:
        list(screen.jobs_of("benchmark").take_turn(SHORT))
    print(f"Loading the model and computing 64 views: {time.perf_counter() - started:.1f} s")
    for n in (32, 64):
        times = []
        for k in range(1, 1001, 10):
            started = time.perf_counter()
            draw(n, k)
            times.append(1000 * (time.perf_counter() - started))
        report(f"Server redraw at N={n}", times)


@contextmanager
def visiting(height: int) -> Iterator[Page]:
    """The default app, once its first tab is complete and its server has finished compiling."""
    with serving() as (address, server, _), chromium() as browser:
        page = browser.new_page(viewport={"width": 1280, "height": height})
        page.set_default_timeout(300_000)
        page.goto(address)
        page.locator("html[data-screen=settled]").wait_for()
        while server.cpu_percent(1) > 20:
            pass
        yield page


def slider() -> None:
    # Tall enough for a slider and its figures to be on screen together.
    with visiting(1900) as page:
        for tab, name, values, figures in SLIDERS:
            page.get_by_role("tab", name=tab).click()
            page.locator(f"{figures[-1]} .xtick").first.wait_for()
            time.sleep(2)
            times = []
            for value in values:
                times.append(page.evaluate(MOVE_SLIDER, [name, value, figures]))
                time.sleep(0.2)
            report(f"Slider {name}", times)


def adapt() -> None:
    with visiting(900) as page:
        page.get_by_role("tab", name="Adapt").click()
        page.get_by_role("button", name="Start", exact=True).click()
        started = time.perf_counter()
        for what, shown in (("First update", "#adapt-curves .xtick"), ("Done", "#adapt-status .conclusion")):
            page.locator(shown).first.wait_for()
            print(f"{what} after {time.perf_counter() - started:.1f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["redraw", "slider", "adapt"])
    {"redraw": redraw, "slider": slider, "adapt": adapt}[parser.parse_args().what]()
