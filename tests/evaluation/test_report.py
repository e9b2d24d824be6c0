"""The report, and the tables that are written beside it."""

import csv
import re
import shutil

import pytest
from markdown_it import MarkdownIt

import stabletta
from stabletta.reporting.corruption_tables import Cell, CorruptionTable
from stabletta.reporting.result_tables import results_tables
from stabletta.reporting.table_files import latex, markdown, write_tables

pytestmark = pytest.mark.filterwarnings("ignore::stabletta.StablettaWarning")

HOSTILE = "=a|b *c* <u>[d](e) \\input{f} 5% $g_h$ & #^~\n`i` --j"
TABLE = CorruptionTable(
    HOSTILE,
    {"model": HOSTILE, "seeds": 2},
    ["gaussian_noise", "fog"],
    [("plain", [Cell([0.1, 0.2]), Cell([0.5, 0.5])]), (HOSTILE, [Cell([0.3, 0.3]), Cell([0.4, 0.2])])],
)
# Whatever is cut off by its box or the page, and any two labels of a figure that overlap.
FAULTS = """() => {
  const faults = [], width = document.documentElement.clientWidth;
  for (const one of document.querySelectorAll("html, body *:not(.js-plotly-plot *, svg *)")) {
    const overflows = one.clientWidth && one.scrollWidth > one.clientWidth + 1;
    if (one.checkVisibility() && (overflows || one.getBoundingClientRect().right > width + 1))
      faults.push(`clipped: ${one.tagName} ${one.textContent.slice(0, 60)}`);
  }
  const overlap = (a, b) =>
    a.left < b.right - 2 && b.left < a.right - 2 && a.top < b.bottom - 2 && b.top < a.bottom - 2;
  for (const plot of document.querySelectorAll(".js-plotly-plot")) {
    const frame = plot.getBoundingClientRect(), seen = [];
    for (const label of plot.checkVisibility() ? plot.querySelectorAll("text") : []) {
      const box = label.getBoundingClientRect(), text = label.textContent;
      if (box.left < frame.left - 1 || box.right > frame.right + 1 || box.bottom > frame.bottom + 1)
        faults.push(`clipped: ${text}`);
      if (seen.some(other => overlap(box, other))) faults.push(`overprinted: ${text}`);
      seen.push(box);
    }
  }
  return faults;
}"""


def test_markdown_shows_names_as_they_are_and_the_best_in_bold():
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(markdown(TABLE))
    cells = [token.children for token in tokens if token.type == "inline"]
    shown = HOSTILE.replace("\n", "\\n")
    assert ["".join(part.content for part in cell) for cell in cells] == [
        *(shown, "Method", "Gauss.", "Fog"),
        *("plain", "15.0 ± 7.1", "50.0 ± 0.0"),
        *(shown, "30.0 ± 0.0", "30.0 ± 14.1"),
    ]
    assert [at for at, cell in enumerate(cells) if {part.type for part in cell} != {"text"}] == [6, 8]


def test_latex_runs_no_command_from_a_name():
    text = latex(TABLE)
    assert r"plain & 15.0 $\pm$ 7.1 & \textbf{50.0 $\pm$ 0.0} \\" in text and r"\begin{tabular}{lrr}" in text
    (row,) = (line for line in text.splitlines() if line.startswith("="))
    name = re.sub(r"\\text[a-z]+\{\}|\\[{}$&#%_]|\{[][*]?\}", "", row.split(" & ")[0])
    assert not re.search(r"[\\{}$&#%_^~<>|]", name) and "inputf" in name and row.count(" & ") == 2


def test_a_spreadsheet_runs_no_formula_from_a_name(tmp_path):
    write_tables(tmp_path, [TABLE])
    with (tmp_path / "top1.csv").open(encoding="utf-8-sig", newline="") as file:
        row = list(csv.DictReader(file))[1]
    assert row["method"] == row["model"] == f"'{HOSTILE}" and (row["fog"], row["fog_sd"]) == ("30.0", "14.14")


def test_the_report_opens_with_its_conclusion_and_records_how_images_were_read(tiny_cnn, class_folders, tmp_path):
    for name in ("teal", "green"):
        shutil.copytree(class_folders / name, tmp_path / name)
    usual = stabletta.evaluate(tmp_path, tiny_cnn, "scales", workers=0).report()
    assert "Not masked" in usual and "turned upright" in usual and "0 with no label" in usual
    shutil.copy(class_folders / "red" / "red0.png", tmp_path / "loose.png")
    result = stabletta.evaluate(tmp_path, tiny_cnn, "scales", mask_classes=True, as_stored=True, workers=0)
    body = result.report().partition("</head>")[2]
    assert body.index("Keep plain") < body.index("<table") and result.conclusion.startswith("Keep plain")
    assert "2 of the model&#39;s 6 classes" in body and "masked to 2 of 6 classes" in result.conclusion
    assert "EXIF tags were ignored" in body and "no label (1): loose.png" in body
    assert result.summary["unlabelled"] == ["loose.png"]
    assert all(list(table.notes) == list(table.headings) for table in results_tables(result.summary))


@pytest.fixture(scope="module")
def crowded(tiny_cnn_folder, class_folders, tmp_path_factory):
    """Long names everywhere, and many columns."""
    root, names = tmp_path_factory.mktemp("crowded"), stabletta.load(tiny_cnn_folder, backend="eager").labels.names
    labels = [f"{name}_Pseudotropheus_maylandia_zebra_var_imperialis, a very long name" for name in names]
    for name, label in zip(names, labels, strict=True):
        shutil.copytree(class_folders / name, root / "data" / label)
    model = shutil.copytree(tiny_cnn_folder, root / ("a_long_name_" * 5))
    arguments = {"corruption": ["contrast", "pixelate"], "severity": 1, "mix_corruptions": True, "limit": 24}
    arguments |= {"n": [1, 2], "k": [1, 2], "partner": "batch", "loading": {"labels": labels, "backend": "eager"}}
    methods = "stable,tent+scales+centre(strength=0.5)"
    stabletta.evaluate(root / "data", model, methods, out=root / "out", seed=range(5), workers=0, **arguments)
    return root / "out" / "report.html"


@pytest.mark.browser
def test_opened_from_disk_nothing_is_clipped_or_overprinted(crowded):
    from benchmarks.harness import chromium

    with chromium() as browser:
        for width, scheme, ground in ((1280, "light", "rgb(255, 255, 255)"), (390, "dark", "rgb(15, 18, 24)")):
            page, faults = browser.new_page(viewport={"width": width, "height": 900}, color_scheme=scheme), []
            page.on("pageerror", lambda error, faults=faults: faults.append(error))
            page.route(
                re.compile("^https?:"), lambda route, faults=faults: (faults.append(route.request.url), route.abort())
            )
            page.goto(crowded.as_uri(), timeout=90_000)
            page.locator("summary").first.click()
            page.wait_for_function("document.querySelector('details .main-svg').clientWidth <= 600")
            assert page.locator(".conclusion").bounding_box()["y"] < 100 and page.locator(".cases img").count()
            assert page.evaluate("getComputedStyle(document.body).backgroundColor") == ground
            assert page.locator(".js-plotly-plot:visible").count() == page.locator(".charts .note:visible").count() >= 5
            assert faults + page.evaluate(FAULTS) == []
