"""Every kind of file, and every way of saving one, gives the clean file's records. All tables are invented."""

import bz2
import gzip
import io
import lzma
import re
import struct
import zipfile
from datetime import date

import openpyxl
import pandas as pd
import pyreadstat
import pytest

from interp import InterpError, load_study
from interp.io import files, tables
from interp.prompts.phrases import read_phrases
from tests.support.cohorts import records, texts, write_study

CLEAN = """id,seen,group,sex,bmi,born,town,smoker
0042,2021-03-04,case,1,26.7,1961-11-02,Köln,no
0042,2020-12-25,control,1,31.25,1961-11-02,Ulm,yes
0042,2021-04-03,,1,20.5,1961-11-02,Bonn,yes
0043,2020-01-13,control,2,19.5,1975-06-30,Zürich,no
0043,2020-02-01,control,2,-99,1975-06-30,,no
"""
CODEBOOK = {
    "sex": {"LongName": "Sex", "Levels": {"1": "male", "2": "female"}},
    "bmi": {"LongName": "BMI", "Units": "kg/m²", "Missing": [-99]},
    **{name: {"LongName": name.title()} for name in ("born", "town", "smoker")},
}
EXPECTED = [
    {
        "subject": "0042",
        "label": 1,
        "text": "- Sex: male\n- BMI: 26.7 kg/m²\n- Born: 1961-11-02\n- Town: Köln\n- Smoker: no",
    },
    {
        "subject": "0043",
        "label": 0,
        "text": "- Sex: female\n- BMI: 19.5 kg/m²\n- Born: 1975-06-30\n- Town: Zürich\n- Smoker: no",
    },
]


@pytest.fixture
def read(study_of):
    def read(content, name="t.csv", **keys):
        return records(study_of({name: content, "c.json": CODEBOOK}, visit="seen", codebook="c.json", **keys))

    return read


def dates_as(form):
    return re.sub(r"\d{4}-\d\d-\d\d", lambda day: form(date.fromisoformat(day[0])), CLEAN)


def spelt(form):
    return dates_as(lambda day: f'"{day:{form}}"')


GERMAN_MONTHS = "Januar Februar März April Mai Juni Juli August September Oktober November Dezember"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
GERMAN = re.sub(r"(\d{4})-(\d\d)-(\d\d)", r"\3.\2.\1", SEMICOLONS)
SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons and decimal commas": SEMICOLONS,
    "a sep line": "sep=;\n" + SEMICOLONS,
    "Windows-1252": CLEAN.encode("cp1252"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16, big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "BOM": CLEAN.encode("utf-8-sig"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "title rows": "Export of the cohort,,,,,,,\nMarch 2021, second wave\n\n" + CLEAN,
    "empty rows": "\n" + CLEAN.replace("\n", "\n,,,,,,,\n\n"),
    "stray spaces": CLEAN.replace(",", " ,\xa0 ").replace("\n", " \n "),
    "spaces around quotes": CLEAN.replace("Köln", ' "Köln" ').replace(",no\n", ',"no" \n'),
    "a footer": CLEAN + "\nExported on Monday\n",
    "upper-case header": CLEAN.replace(CLEAN.split()[0], CLEAN.split()[0].upper()),
    "other case in values": CLEAN.replace("case", "Case").replace("Köln,no", "Köln,NO"),
    "1.0 for 1": re.sub(r",(1|2|-99),", r",\1.0,", CLEAN),
    "1,00 for 1": re.sub(r";(1|2|-99);", r";\1,00;", SEMICOLONS),
    "labels for codes": CLEAN.replace(",1,", ",Male,").replace(",2,", ",female,"),
    "rows in another order": "\n".join([CLEAN.split()[0], *CLEAN.split()[:0:-1]]),
    "a repeated row": CLEAN + CLEAN.split()[1],
    "dates without zeros": dates_as(lambda day: f"{day.month}/{day.day}/{day.year}"),
    "German month names": dates_as(lambda day: f"{day.day}. {GERMAN_MONTHS.split()[day.month - 1]} {day.year}"),
    "mixed dates": CLEAN.replace("2021-03-04", "4 Mar 2021").replace("2020-02-01", "01.02.2020"),
    "a missing code in brackets": CLEAN.replace("-99", "(99)"),
    "all at once": ("Titel;;\n\n" + GERMAN).replace("\n", "\r\n").encode("cp1252"),
    **{
        f"dates as {form}": spelt(form)
        for form in (
            "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%Y/%m/%d", "%Y%m%d", "%d-%b-%Y", "%d%b%Y", "%B %d, %Y",
            "%A, %d %B %Y", "%Y-%m-%d 00:00:00", "%Y-%m-%dT00:00:00.000Z", "%m/%d/%Y 12:00 AM",
        )
    },
}  # fmt: skip


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it(read, form):
    assert read(SAVED[form]) == EXPECTED


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def frame():
    table = pd.read_csv(io.StringIO(CLEAN), dtype={"id": str})
    return table.assign(**{name: table[name].map(date.fromisoformat) for name in ("seen", "born")})


def workbook(sheets):
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "hidden" else "visible"
        for row in rows:
            sheet.append([None if pd.isna(cell) else cell for cell in row])
    book.save(buffer)
    return buffer.getvalue()


def sheet_rows():
    return [list(frame()), *frame().to_numpy().tolist()]


@pytest.fixture
def written(tmp_path):
    def written(write, table, **options):
        write(table, tmp_path / "file", **options)
        return (tmp_path / "file").read_bytes()

    return written


KINDS = {
    "t.csv.gz": lambda _: gzip.compress(CLEAN.encode("utf-16")),
    "t.tsv.bz2": lambda _: bz2.compress(SAVED["tabs"].encode()),
    "t.csv.xz": lambda _: lzma.compress(CLEAN.encode()),
    "t.csv.zip": lambda _: zipped({"t.csv": CLEAN, "__MACOSX/._t.csv": "x"}),
    "t.xlsx": lambda _: workbook({"data": sheet_rows()}),
    "untidy.XLSX": lambda _: workbook(
        {
            "notes": [["About"]],
            "none": [],
            "hidden": sheet_rows()[:2],
            "data": [[], ["Title"], *([None, *row] for row in sheet_rows())],
        }
    ),
    "t.sav": lambda written: written(pyreadstat.write_sav, frame()),
    "t.zsav": lambda written: written(pyreadstat.write_sav, frame(), compress=True),
    "t.xpt": lambda written: written(pyreadstat.write_xport, frame(), file_format_version=5),
    "t.parquet": lambda _: frame().to_parquet(),
    "typed.parquet": lambda _: (
        frame()
        .astype({"bmi": "float32", "sex": "Int8", "group": "category", "seen": "datetime64[s]"})
        .set_index("id")
        .to_parquet()
    ),
    "rows.parquet": lambda _: frame().iloc[[4, 0, 2, 1, 3]].to_parquet(),
}


@pytest.mark.parametrize("name", KINDS)
def test_each_kind_of_file(read, written, name):
    assert read(KINDS[name](written), name) == EXPECTED


@pytest.mark.parametrize("name", ["t.csv.gz", "t.csv.xz", "t.csv.zip", "t.xlsx", "t.sav", "t.xpt", "t.parquet"])
@pytest.mark.parametrize("damage", [lambda data: data[:-90], lambda data: data[:0], lambda data: CLEAN.encode()])
def test_a_damaged_file_is_named(read, written, name, damage):
    with pytest.raises(InterpError, match=re.escape(name)) as caught:
        read(damage(KINDS[name](written)), name)
    assert "0042" not in str(caught.value)


@pytest.mark.parametrize("name", ["t.csv.gz", "t.xlsx", "t.sav", "t.xpt", "t.parquet"])
def test_too_many_cells_are_refused(read, written, monkeypatch, name):
    monkeypatch.setattr(tables, "MAX_CELLS", 39)
    with pytest.raises(InterpError, match="limit of 39 cells"):
        read(KINDS[name](written), name)


def test_a_small_file_that_unpacks_past_the_limit_is_refused(read, monkeypatch):
    with pytest.raises(InterpError, match="limit of 200 MB"):
        read(gzip.compress(bytes(files.MAX_BYTES + 1), 1), "t.csv.gz")
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    book.active["A1"], book.active["XFD1048576"] = "id", 1
    book.save(buffer)
    with pytest.raises(InterpError, match="limit of 50,000,000 cells"):
        read(buffer.getvalue(), "t.xlsx")
    monkeypatch.setattr("interp.io.binary.MAX_UNPACKED", 100)
    for name in ("t.xlsx", "t.parquet"):
        with pytest.raises(InterpError, match="unpacks to more"):
            read(KINDS[name](None), name)


def test_of_two_sheets_with_the_id_one_must_be_named(read):
    book = workbook({"old": sheet_rows()[:3], "New data": sheet_rows()})
    with pytest.raises(InterpError, match="sheets 'old' and 'New data'"):
        read(book, "t.xlsx")
    assert read(book, "t.xlsx", tables=["t.xlsx#new data"]) == EXPECTED
    with pytest.raises(InterpError, match="no sheet 'newer'"):
        read(book, "t.xlsx", tables=["t.xlsx#newer"])


@pytest.mark.parametrize("state", ["visible", "hidden"])
def test_the_studys_sheet_is_read_when_data_names_the_file(tmp_path, state):
    book = openpyxl.Workbook()
    for name, age in (("old", 30), ("new", 40)):
        sheet = book.create_sheet(name)
        for row in (["id", "group", "age"], ["a", "case", age], ["b", "control", age + 1]):
            sheet.append(row)
    book["new"].sheet_state = state
    book.save(tmp_path / "export.xlsx")
    study = load_study(write_study(tmp_path, {}, tables=["t.xlsx#new"]), tmp_path / "export.xlsx")
    assert texts(study) == {"a": "- age: 40", "b": "- age: 41"}


def test_an_error_in_a_sheet_names_the_row_that_excel_shows(read):
    rows = sheet_rows()
    rows[2][3] = 7
    with pytest.raises(InterpError, match=r"t.xlsx, row 5, column 'sex': the codebook lacks the code 7"):
        read(workbook({"data": [[], [], *rows]}), "t.xlsx")


def test_tables_are_found_by_pattern_with_their_sidecars(study_of):
    found = {
        "participants.tsv": "id\tgroup\na\tcase\nb\tcontrol\n",
        "phenotype/deep/Mood.TSV.gz": gzip.compress(b"id\tm\na\t1\nb\t2\n"),
        "phenotype/deep/Mood.json": {"m": {"Levels": {"1": "low", "2": "high"}}},
        "phenotype/.hidden.csv": "junk",
        "phenotype/~$open.xlsx": "junk",
    }
    assert texts(study_of(found, tables=["Participants.*", "phenotype/**/*"])) == {"a": "- m: low", "b": "- m: high"}


def test_numbers_in_binary_files_read_as_they_were_typed(study_of, written):
    table = pd.DataFrame(
        {"id": [123456789012345.0, 7.0], "group": ["case", "control"], "x": [0.1 + 0.2, 0.0], "y": [1.234, 1e-7]}
    )
    for name, write in (("t.xpt", pyreadstat.write_xport), ("t.sav", pyreadstat.write_sav)):
        assert texts(study_of({name: written(write, table)})) == {
            "123456789012345": "- x: 0.3\n- y: 1.234",
            "7": "- x: 0\n- y: 0.0000001",
        }


def as_latin_1(sav):
    """Stand-ins of one byte become Latin-1 letters, and the file declares that encoding, as older SPSS does."""
    utf8 = struct.pack("<i", 65001)
    sav = sav.replace(b"\5\0\0\0UTF-8", b"\n\0\0\0ISO-8859-1")
    return sav.replace(utf8, struct.pack("<i", 28591)).replace(b"m~nn", b"m\xe4nn").replace(b"Gr~~e", b"Gr\xf6\xdfe")


def test_spss_labels_are_the_codebook(study_of, written):
    table = pd.DataFrame(
        {
            "id": ["a", "b", "c"],
            "g": [2, 1, 1],
            "sex": [1, 2, 9],
            "cm": [181.5, -99, 170],
            "rate": [1, 5, 7],
            "kids": [0, 2, 3],
        }
    )
    labels = {
        "g": {1: "HC", 2: "MDD"},
        "sex": {1: "m~nnlich", 2: "weiblich", 9: "unbekannt"},
        "cm": {-99: "fehlt"},
        "rate": {1: "nie", 7: "immer"},
        "kids": {0: "keine"},
    }

    def load(table, codebook=(), **keys):
        missing = {"sex": [9], "cm": [{"lo": -100, "hi": -90}]}
        options = {"column_labels": {"cm": "Gr~~e"}, "variable_value_labels": labels, "missing_ranges": missing}
        sav = as_latin_1(written(pyreadstat.write_sav, table, **options))
        return study_of({"t.sav": sav, "t.json": dict(codebook)}, label="g", positive=["mdd"], negative=[1], **keys)

    assert records(load(table)) == [
        {
            "subject": "a",
            "label": 1,
            "text": "- sex: männlich\n- Größe: 181.5\n- rate: 1 (1 = nie, 7 = immer)\n- kids: keine",
        },
        {"subject": "b", "label": 0, "text": "- sex: weiblich\n- rate: 5 (1 = nie, 7 = immer)\n- kids: 2"},
        {"subject": "c", "label": 0, "text": "- Größe: 170\n- rate: 7 (1 = nie, 7 = immer)\n- kids: 3"},
    ]
    own = {"sex": {"LongName": "Sex"}, "cm": {"Units": "cm"}}
    assert texts(load(table, own, variables=["sex", "cm"]))["a"] == "- Sex: männlich\n- Größe: 181.5 cm"
    with pytest.raises(InterpError, match=r"row 2, column 'sex': the codebook lacks the code 3.*fault: 'rate'"):
        load(table.assign(sex=[1, 3, 2], rate=[1, 5, 8]))


def test_sas_text_is_decoded_in_either_encoding(study_of, written):
    table = pd.DataFrame({"id": ["a", "b"], "group": ["case", "control"], "town": ["K~ln", "Zürich"]})
    xpt = written(pyreadstat.write_xport, table, column_labels={"town": "Patient~s town"})
    study = study_of({"t.xpt": xpt.replace(b"K~ln", b"K\xf6ln").replace(b"t~s", b"t\x92s")})
    assert texts(study) == {"a": "- Patient\u2019s town: Köln", "b": "- Patient\u2019s town: Zürich"}


@pytest.mark.parametrize(
    "labels, declared, cells, read",
    [
        (
            {1: "never", 5: "always", 9: "unknown"},
            [9],
            [3, 5, 9],
            ["3 (1 = never, 5 = always)", "5 (1 = never, 5 = always)"],
        ),
        (
            {1: "never", 5: "always", 8: "refused", 9: "unknown"},
            [],
            [3, 2, 8],
            ["3 (1 = never, 5 = always)", "2 (1 = never, 5 = always)", "refused"],
        ),
        ({0: "none", 9: "unknown"}, [], [3, 0, 9], ["3", "none", "unknown"]),
        ({-8: "refused", -9: "unknown"}, [-8, -9], [-1.5, 0.5, -9], ["-1.5", "0.5"]),
        ({-3: "bad", 3: "good"}, [], [-1, 0, 3], [f"{n} (-3 = bad, 3 = good)" for n in (-1, 0, 3)]),
    ],
)
def test_an_spss_label_for_no_answer_is_no_end_of_a_scale(study_of, written, labels, declared, cells, read):
    table = pd.DataFrame({"id": list("abc"), "group": ["case", "control", "case"], "x": cells})
    sav = written(
        pyreadstat.write_sav,
        table,
        variable_value_labels={"x": labels},
        missing_ranges={"x": declared} if declared else None,
    )
    assert list(texts(study_of({"t.sav": sav})).values()) == [f"- x: {one}" for one in read]


def test_spss_dates_and_durations(study_of, written):
    seconds = (date(2016, 3, 4) - date(1582, 10, 14)).total_seconds()
    table = pd.DataFrame({"id": list("ab"), "group": ["case", "control"], "d": [seconds, -99], "t": [90_000, 61]})
    sav = written(pyreadstat.write_sav, table, variable_format={"d": "EDATE10", "t": "TIME8"})
    assert texts(study_of({"t.sav": sav})) == {"a": "- d: 2016-03-04\n- t: 25:00:00", "b": "- t: 00:01:01"}


def test_a_sheet_that_explains_the_columns_is_passed_over(read):
    legend = [["Variable", "Meaning"], *([name, f"about {name}"] for name in frame())]
    assert read(workbook({"legend": legend, "data": sheet_rows()}), "t.xlsx") == EXPECTED


def test_a_phrase_is_never_skipped_as_a_note(tmp_path):
    (tmp_path / "phrases.csv").write_text("phrase,category\nOne is here.,A\nTwo is here.\nThree is here.,B\n")
    with pytest.raises(InterpError, match="line 3: 1 cells"):
        read_phrases(tmp_path / "phrases.csv")
