import csv

import numpy as np
import openpyxl
import pytest
import scipy.io
from hypothesis import given
from hypothesis import strategies as st

from stabletta import StablettaError, StablettaWarning
from stabletta.data.tables import Table, labels_by_line

NAMES = ["a.jpg", "café 2.JPG", "sub/c.png"]
LABELS = dict(zip(NAMES, ["tench", "tiger shark", "7"], strict=True))
PLAIN = "file,label\na.jpg,tench\ncafé 2.JPG,tiger shark\nsub/c.png,7\n"


@pytest.fixture
def table(tmp_path):
    def read(text, names=NAMES, encoding="utf-8"):
        (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
        return Table(tmp_path / "labels.csv", names)

    return read


FORMS = {
    "plain": PLAIN,
    "semicolons": PLAIN.replace(",", ";"),
    "tabs": PLAIN.replace(",", "\t"),
    "padded": PLAIN.replace(",", " , "),
    "bom and crlf": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "empty rows": PLAIN.replace("\n", "\n\n,\n"),
    "title": "Labels, second batch\nExported on Monday\n\n" + PLAIN,
    "no header": PLAIN.partition("\n")[2],
    "other headings": PLAIN.replace("file,label", "Photo,Species"),
    "more columns": "n,Class Name,note,File\n0,tench,,a.jpg\n1,tiger shark,dark,café 2.JPG\n2,7,,sub/c.png",
    "stems": "id,label\na,tench\ncafé 2,tiger shark\nc,7",
    "windows paths": "C:\\data\\A.JPG,tench\nC:\\data\\café 2.jpg,tiger shark\nC:\\data\\sub\\c.png,7",
    "decomposed accents": PLAIN.replace("é", "e\u0301"),
    "no-break space": PLAIN.replace("é ", "é\xa0"),
    "repeated row": PLAIN + "a.jpg,tench\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_the_ways_in_which_people_save_a_table(table, form):
    assert table(FORMS[form]).labels() == LABELS


@given(
    st.lists(st.text("ab ,;|\"'é=", min_size=1).map(str.strip).filter(bool), min_size=3, max_size=3),
    st.sampled_from(",;\t"),
)
def test_whatever_the_csv_module_writes_is_read_back(tmp_path_factory, labels, separator):
    path = tmp_path_factory.mktemp("table") / "a.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([("file", "label"), *zip(NAMES, labels, strict=True)])
    assert list(Table(path, NAMES).labels().values()) == labels


@pytest.mark.parametrize(
    "text",
    [
        ",file,label\n0,2.jpg,1\n1,0.jpg,0\n2,1.jpg,1",
        ",id,label\n0,2,1\n1,0,0\n2,1,1",
        "label,file\n1,2.jpg\n0,0.jpg\n1,1.jpg",
        "1,2\n0,0\n1,1",
    ],
)
def test_labels_and_row_numbers_are_not_taken_for_numbered_files(table, text):
    assert table(text, ["0.jpg", "1.jpg", "2.jpg"]).labels() == {"0.jpg": "0", "1.jpg": "1", "2.jpg": "1"}


def test_kaggles_solution_gives_its_first_wnid(table):
    text = "ImageId,PredictionString\nv_2,n01443537 1 2 3 4 n01440764 5 6 7 8 \nv_1,n01440764 1 2 3 4\nv_3,n01 1 1 2 2"
    assert table(text, ["v_1.JPEG", "v_2.JPEG"]).labels() == {"v_1.JPEG": "n01440764", "v_2.JPEG": "n01443537"}


def test_rows_for_absent_images_are_counted(table):
    with pytest.warns(StablettaWarning, match=r"1 image that is not there, such as gone\.jpg"):
        assert table(PLAIN + "gone.jpg,tench").labels() == LABELS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (PLAIN + "a.jpg,goldfish", "line 5: a.jpg is 'goldfish' here but 'tench' above"),
        ("file,index,label,confidence\na.jpg,0,tench,0.9", "a model's answers.*Head it true_label"),
        ("file,label,plain_label,checked\na.jpg,tench,tench,goldfish", "a model's answers"),
        ("file label\na.jpg tiger shark", "line 2 has more cells"),
        ("file,label,label\na.jpg,1,2", "more than one column"),
        ("a.jpg,1,2", "needs a column headed label"),
        ("file,group\na.jpg,1", "needs a column headed label"),
        ("file,label\nother.jpg,1", "No row"),
        ("", "No row"),
    ],
)
def test_a_doubtful_table_is_refused(table, text, cause):
    with pytest.raises(StablettaError, match=cause):
        table(text).labels()


def test_a_name_that_fits_two_files_is_refused(table):
    with pytest.raises(StablettaError, match=r"could mean x/a\.jpg or y/a\.jpg"):
        table("a.jpg,1", ["x/a.jpg", "y/a.jpg"]).labels()


@given(
    st.lists(st.text("aéüßÅøñç€’–šŽ", min_size=1), min_size=3, max_size=3),
    st.sampled_from(["cp1252", "utf-16", "utf-8", "utf-8-sig"]),
)
def test_each_encoding_that_excel_saves_gives_the_same_labels(tmp_path_factory, labels, encoding):
    path, rows = tmp_path_factory.mktemp("table") / "a.csv", zip(NAMES, labels, strict=True)
    path.write_bytes("".join(f"{file}\t{label}\r\n" for file, label in rows).encode(encoding))
    assert Table(path, NAMES).labels() == dict(zip(NAMES, labels, strict=True))


@pytest.mark.parametrize(
    "text",
    ["id,image,label\n1,x2.jpg,a\n2,x1.jpg,b", ",photo,label\n1,x2,a\n2,x1,b", "Unnamed: 0,label\n1,a\n2,b"],
)
def test_row_numbers_name_no_file_even_if_nothing_else_does(table, text):
    with pytest.raises(StablettaError, match="No row"):
        table(text, ["1.jpg", "2.jpg"])


def test_numbers_beside_web_addresses_do_name_files(table):
    text = "id,url,label\n2,https://example.org/x.jpg,a\n1,https://example.org/y.jpg,b"
    assert table(text, ["1.jpg", "2.jpg"]).labels() == {"2.jpg": "a", "1.jpg": "b"}


def test_the_devkits_ids_go_through_meta_mat(tmp_path):
    truth = tmp_path / "truth.txt"
    truth.write_text("2\n2\n1\n")
    names = ["ILSVRC2012_val_00000003.JPEG", "ILSVRC2012_val_00000001.JPEG"]
    with pytest.raises(StablettaError, match=r"not model indices.*meta\.mat"):
        labels_by_line(truth, names)
    synsets = np.array([(1, "n02119789"), (2, "n02100735")], [("ILSVRC2012_ID", object), ("WNID", object)])
    scipy.io.savemat(tmp_path / "meta.mat", {"synsets": synsets})
    assert labels_by_line(truth, names) == {names[0]: "n02119789", names[1]: "n02100735"}
    assert labels_by_line(truth, ["f10.jpg", "f2.jpg", "f1.jpg"])["f10.jpg"] == "n02119789"
    with pytest.raises(StablettaError, match="3 lines for 2 images"):
        labels_by_line(truth, ["a.jpg", "b.jpg"])


def save_workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_workbook_reads_as_its_csv(tmp_path):
    rows = [[None, "a.jpg", "tench "], [], [None, "café 2.JPG", "tiger shark", "dark"], [None, "sub/c.png", 7.0]]
    rows = [["Labels, second batch"], [], [None, "File", "Label"], *rows]
    path = save_workbook(tmp_path / "a.xlsx", notes=[["Checked on Monday", "twice"]], labels=rows)
    assert labels_by_line(path, NAMES) is None and Table(path, NAMES).labels() == LABELS
    with pytest.warns(StablettaWarning, match="Several sheets .* Only 'labels'"):
        Table(save_workbook(path, old=rows[:4], labels=rows), NAMES)
    rows = [["file", "label"], ["a.jpg"], ["sub/c.png", 7]]
    assert Table(save_workbook(path, labels=rows), NAMES).labels() == {"sub/c.png": "7"}
    path.write_text(PLAIN)
    with pytest.raises(StablettaError, match=r"a\.xlsx as an Excel workbook"):
        Table(path, NAMES)


@pytest.mark.parametrize("blank", ["", " ", '""'])
def test_a_blank_cell_is_no_label(table, blank):
    assert table(PLAIN.replace("tench", blank)).labels() == {name: LABELS[name] for name in NAMES[1:]}


@pytest.mark.parametrize("heading", ["true_label", "True Label", "your_label", "ground truth", "class"])
def test_the_users_column_is_read_and_never_the_models(table, heading):
    rows = f"file,label,confidence,{heading}\na.jpg,goldfish,0.9,tench\nsub/c.png,goldfish,0.9,\n"
    assert table(rows).labels() == {"a.jpg": "tench"}
