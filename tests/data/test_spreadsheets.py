"""Tables in each form that Excel saves, wherever one is taken."""

import datetime
import zipfile

import openpyxl
import pytest
from support import write_photos

from plantjax import UserError
from plantjax.data import sources
from plantjax.data.layouts import sheet, tables
from plantjax.data.request import Request
from plantjax.data.splits import groups
from plantjax.data.targets.count import CountTarget
from plantjax.data.targets.label import LabelTarget
from plantjax.data.targets.mask import MaskTarget
from plantjax.runs import photo_list

PHOTOS = ["images/a.jpg", "images/é.jpg"]
ROWS = [["file", "label"], ["a.jpg", "Größe €5"], ["é.jpg", "œil – brûlé"]]  # noqa: RUF001
LABELS = [label for _, label in ROWS[1:]]
FORMS = {
    "workbook": (".xlsx", "", ""),
    "CSV": (".csv", "cp1252", ";"),
    "CSV UTF-8": (".csv", "utf-8-sig", ","),
    "plain UTF-8": (".tsv", "utf-8", "\t"),
    "Unicode text": (".txt", "utf-16", "\t"),
}


def workbook(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        page = book.create_sheet(name)
        for row in rows:
            page.append(row)
    return book


def saved(stem, rows, form="workbook"):
    suffix, encoding, separator = FORMS[form]
    path = stem.with_suffix(suffix)
    if encoding:
        lines = (separator.join(map(str, row)) + "\r\n" for row in rows)
        path.write_bytes("".join(lines).encode(encoding))
    else:
        workbook(data=rows).save(path)
    return path


def targets(path, kind="label", **keys):
    target = {"label": LabelTarget, "count": CountTarget, "mask": MaskTarget}[kind]()
    request = Request(str(path), target, target_column=kind, **keys)
    return [sample.target for sample in sources.read(request).samples]


@pytest.mark.parametrize("form", FORMS)
def test_each_form_is_read_wherever_a_table_is_taken(tmp_path, form):
    table = saved(write_photos(tmp_path, PHOTOS) / "Labels", [["Trial 7"], [], *ROWS], form)
    (tmp_path / "~$Labels.xlsx").write_bytes(b"\x04user")
    assert targets(tmp_path) == targets(table) == targets(tmp_path, table=table.name) == LABELS
    index = groups.assign(sources.read(Request(str(tmp_path), LabelTarget())), str(table))
    assert [sample.group for sample in index.samples] == LABELS
    chosen = photo_list.select(table)
    assert (chosen.sources, chosen.columns) == ([tmp_path / p for p in PHOTOS], {"label": LABELS})
    with pytest.raises(UserError, match="alone"):
        photo_list.select([table, tmp_path / PHOTOS[0]])


@pytest.mark.parametrize("form", FORMS)
def test_cvppps_table_is_read_in_each_form(tmp_path, form):
    rows = [["plant001_rgb.png", 5], ["plant002_rgb.png", 12]]
    saved(write_photos(tmp_path / "A1", [name for name, _ in rows]) / "A1", rows, form)
    assert targets(tmp_path, "count") == ["5", "12"]


@pytest.mark.parametrize("form", ["workbook", "CSV"])
def test_cvppps_counts_are_the_one_column_of_numbers(tmp_path, form):
    stem = write_photos(tmp_path / "A1", ["1_rgb.png", "2_rgb.png"]) / "A1"
    saved(stem, [["Trial", 7, 2027], [5, "1_rgb.png", "wilted"], ["12,0", "2_rgb.png", ""]], form)
    assert targets(tmp_path, "count") == ["5", "12"]
    saved(stem, [["1_rgb.png", 20, 5], ["2_rgb.png", 20, 12]], form)
    with pytest.raises(UserError, match=r"2 columns of numbers.*header row"):
        targets(tmp_path, "count")


def test_cvppps_sheet_is_the_one_that_names_its_photos(tmp_path):
    book = workbook(notes=[["Taken in May"]], counts=[["1_rgb.png", 5]])
    book.save(write_photos(tmp_path / "A1", ["1_rgb.png"]) / "A1.xlsx")
    assert targets(tmp_path, "count") == ["5"]


def test_cells_become_the_text_that_they_stand_for(tmp_path):
    cells = {
        "3": 3.0,
        "0.3": 0.1 + 0.2,
        "TRUE": True,
        "003": "003",
        "2027-03-01": datetime.date(2027, 3, 1),
        "2027-03-01 14:00:00": datetime.datetime(2027, 3, 1, 14),
        "": None,
        "007": 7,
    }
    book = workbook(data=[[], [None, "file", "x"], *([None, "a", v] for v in cells.values())])
    book["data"]["C10"].number_format = "000"
    book.save(tmp_path / "t.xlsx")
    table = sheet.read(tmp_path / "t.xlsx", ["file"])
    assert (table.header, table.cells("x"), table.lines[0]) == (["file", "x"], list(cells), 3)


def test_a_merged_cell_belongs_to_each_of_its_rows(tmp_path):
    book = workbook(data=[["File"], ["file", "plant"], ["a", "p1"], ["b"], ["c"]])
    for cells in ("A1:B1", "B3:B4"):
        book["data"].merge_cells(cells)
    book.save(tmp_path / "t.xlsx")
    assert sheet.read(tmp_path / "t.xlsx", ["file"]).cells("plant") == ["p1", "p1", ""]


@pytest.mark.parametrize(
    ("kind", "result", "by_excel", "expected"),
    [
        ("n", "5", True, "5"),
        ("n", "0", True, "0"),
        ("str", "", True, ""),
        ("n", "", False, None),  # As openpyxl saves a formula,
        ("n", "0", False, None),  # and as XlsxWriter does.
    ],
)
def test_a_formula_gives_its_saved_result(tmp_path, kind, result, by_excel, expected):
    book, path = workbook(data=[["file", "x"], ["a", "=C2"]]), tmp_path / "t.xlsx"
    book.calculation.fullCalcOnLoad = not by_excel
    book.save(tmp_path / "bare.xlsx")
    with zipfile.ZipFile(tmp_path / "bare.xlsx") as bare, zipfile.ZipFile(path, "w") as archive:
        for name in bare.namelist():
            start, cell, rest = bare.read(name).decode().partition('<c r="B2"')
            content = f' t="{kind}"><f>C2</f><v>{result}</v></c>{rest.partition("</c>")[2]}'
            archive.writestr(name, start + cell + content if cell else start)
    if expected is None:
        with pytest.raises(UserError, match="results were not saved, such as in B2"):
            sheet.read(path, ["file"])
    else:
        assert sheet.read(path, ["file"]).cells("x") == [expected]


def test_the_table_is_on_the_one_visible_sheet_that_has_a_header(tmp_path):
    book = workbook(notes=[["Taken in May", "=1+1"]], old=[ROWS[0], ["a.jpg", "x"]], new=ROWS)
    book.save(write_photos(tmp_path, PHOTOS) / "labels.xlsx")
    with pytest.raises(UserError, match="each of the sheets old, new"):
        targets(tmp_path)
    book["old"].sheet_state = "hidden"
    book.save(tmp_path / "labels.xlsx")
    assert targets(tmp_path) == LABELS


def test_labels_csv_goes_first_and_two_other_tables_are_ambiguous_until_one_is_named(tmp_path):
    saved(write_photos(tmp_path, PHOTOS) / "labels", ROWS, "CSV")
    (tmp_path / "labels.xls").write_bytes(b"\xd0\xcf\x11\xe0")
    assert targets(tmp_path) == LABELS
    table = saved(tmp_path / "labels", ROWS)
    assert tables.default_table(tmp_path).name == "labels.csv"
    (tmp_path / "labels.csv").rename(tmp_path / "labels.tsv")
    with pytest.raises(UserError, match=r"labels\.tsv and labels\.xlsx in .*data\.table="):
        targets(tmp_path)
    assert targets(tmp_path, table=str(table)) == LABELS


def test_a_list_of_class_names_is_no_table(tmp_path):
    write_photos(tmp_path, ["photo/1.jpg", "rust/2.jpg"])
    (tmp_path / "labels.txt").write_text("photo\nrust\n")
    assert targets(tmp_path) == ["photo", "rust"]
    assert len(photo_list.select(sorted(tmp_path.iterdir())).names) == 3


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("labels.xls", r"cannot read \.xls files\. Save .* as \.xlsx or CSV"),
        ("labels.ods", r"cannot read \.ods files"),
        ("labels.xlsx", "is damaged, has a password, or is not an Excel workbook"),
        ("labels.csv", r"is not text .* ends in \.xlsx"),
        ("~$labels.xlsx", "lock file"),
    ],
)
def test_what_cannot_be_read_gets_a_true_message(tmp_path, name, message):
    path = write_photos(tmp_path, PHOTOS) / name
    path.write_bytes(saved(tmp_path / "whole", ROWS).read_bytes()[:900])
    with pytest.raises(UserError, match=message):
        targets(path if name.startswith("~") else tmp_path)
    with pytest.raises(UserError, match=message):
        photo_list.select(path)


def test_a_count_may_be_in_scientific_notation(tmp_path):
    def counts(*cells):
        rows = zip(["file", "a", "é"], ["count", *cells], strict=True)
        return targets(saved(write_photos(tmp_path, PHOTOS) / "labels", rows, "CSV"), "count")

    assert counts("5E+00", "1,20E+01") == ["5", "12"]
    assert counts("0.000000000000000000e+00", "1e2") == ["0", "100"]
    with pytest.raises(UserError, match=r"(?s)whole number.*'5\.5E\+00'.*'1E\+99'"):
        counts("5.5E+00", "1E+99")
