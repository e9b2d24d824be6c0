"""A visitor can name nothing on the host, sees none of its paths, and leaves nothing behind."""

import io
import shutil
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import httpx
import plotly
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import stabletta
from stabletta.inference.store import Store
from stabletta.ui.app import build
from stabletta.ui.host import Host, Subject
from stabletta.ui.work import running
from stabletta.ui.work.computation import SHORT, Turn
from stabletta.ui.work.reporting import with_progress
from tests.ui.conftest import LOADING
from tests.ui.headless import Visitor


def test_the_page_and_its_files_name_no_path(served, tiny_cnn_folder):
    visitor = Visitor(served, n=1).settle()
    assert "bundled/cat.jpg" in visitor.html()
    seen = [visitor.html()]
    for route in ("", "config", "gradio_api/info", "bundled/cat.jpg", "bundled/plotly.min.js"):
        seen.append(httpx.get(served.page.local_url + route, timeout=120).raise_for_status().text)
    for folder in (tiny_cnn_folder.parent, Path(stabletta.__file__).parents[1], Path(plotly.__file__).parent):
        assert not [text[:80] for text in seen if str(folder) in text]


def test_a_fault_in_the_hosts_files_is_told_to_the_log_alone(tiny_cnn_folder, tmp_path, caplog):
    broken = shutil.copytree(tiny_cnn_folder, tmp_path / "secret project" / tiny_cnn_folder.name)
    (broken / "config.json").write_text("{")
    host = Host((str(tiny_cnn_folder), str(broken)), tmp_path / "secret project" / "gone", LOADING)
    assert host.models == (broken.name, f"{broken.name} (2)")
    app = build(host)
    for visitor in (Visitor(app, model=host.models[1]), Visitor(app, "adapt", stream="host").press("Start")):
        assert "its log has the cause" in visitor.settle().text() and "secret" not in visitor.html()
    assert str(broken) in caplog.text


@pytest.mark.parametrize("name", ["both.parquet", "both.zip"])
def test_an_upload_that_is_parquet_too_has_no_path_followed(app, class_folders, tmp_path, name):
    inner, parquet = io.BytesIO(), io.BytesIO()
    with zipfile.ZipFile(inner, "w") as archive:
        archive.writestr("notes.txt", "")
    files = sorted(class_folders.glob("*/*.png"))
    table = pa.table({"path": list(map(str, files)), "label": [file.parent.name for file in files]})
    pq.write_table(table, parquet)
    # Parquet is read from its two ends, and a zip from its directory, wherever that lies near the end.
    footer = int.from_bytes(parquet.getvalue()[-8:-4], "little") + 8
    (tmp_path / name).write_bytes(parquet.getvalue()[:-footer] + inner.getvalue() + parquet.getvalue()[-footer:])
    assert zipfile.is_zipfile(tmp_path / name) and pq.read_table(tmp_path / name).num_rows == len(files)
    status = Visitor(app, "evaluate").upload("zip", tmp_path / name).settle().text("status")
    assert "Upload a zip with one folder for each class" in status and "72" not in status


def test_a_stopped_search_leaves_nothing(app, archive, tmp_path, monkeypatch):
    monkeypatch.setenv("STABLETTA_CACHE", str(tmp_path))
    written, put = [], Store.put
    monkeypatch.setattr(Store, "put", lambda store, values: written.append(store.path) or put(store, values))
    visitor = Visitor(app, "label", view="improve", folders=True).upload("files", archive).settle()
    visitor.press("Start").until(lambda _: written)
    assert written[0].exists()
    visitor.press("Stop").settle()
    assert len(written) == 2, "the identities and the outputs of the first batch, and no more"
    assert not written[0].parent.exists() and not list(tmp_path.iterdir())


def test_on_an_accelerator_visitors_work_takes_turns(tiny_cnn_folder, monkeypatch):
    monkeypatch.setattr(Host, "model", lambda *_: SimpleNamespace(device=SimpleNamespace(type="mps")))
    at_work, overlaps = [], []

    def steps(advance):
        for _ in range(20):
            at_work.append(1)
            time.sleep(0.001)
            overlaps.append(len(at_work))
            at_work.pop()
            advance(0.05)
        return "done"

    @running.model_work(SHORT, "Working…")
    def work(_model, _inputs, _turn):
        yield (yield from with_progress("Working…", steps))

    host, inputs = Host((str(tiny_cnn_folder),)), SimpleNamespace(subject=Subject(tiny_cnn_folder.name))
    with ThreadPoolExecutor(3) as visitors:
        results = list(visitors.map(lambda _: list(work.run(host, inputs, Turn()))[-1], range(3)))
    assert results == ["done"] * 3 and overlaps == [1] * 60
