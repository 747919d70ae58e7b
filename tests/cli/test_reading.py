import csv
import datetime
import io
import json
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook

from aibatch_celery.cli.exits import Refused
from aibatch_celery.cli.reading import read_rows
from aibatch_celery.cli.reading.rows import LONGEST_ROW, MOST_BYTES, BadLine, Wanted
from aibatch_celery.cli.reading.source import Source

ROWS = [("007", 'Say "hi", then; go'), ("1e3", " März\nzwei  Zeilen "), ("x", "=1+1")]
HEADER = ("id", "prompt")


def delimited(rows, separator=",", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n", **options).writerows(rows)
    return text.getvalue()


def workbook(*sheets, formats=()):
    book, data = Workbook(), io.BytesIO()
    for number, rows in enumerate(sheets):
        sheet = book.create_sheet(f"S{number}")
        for row in rows:
            sheet.append(row)
    for place, code in dict(formats).items():
        sheet[place].number_format = code
    book.save(data)
    return data.getvalue()


def with_parts(data, change):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    change(parts)
    with zipfile.ZipFile(changed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in parts.items():
            archive.writestr(name, text)
    return changed.getvalue()


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")

    def read(name, data, template=None, *, id_column=None, encoding=None, kind=None, sheet=None):
        (folder / name).write_bytes(data if isinstance(data, bytes) else data.encode())
        with Source(str(folder / name), encoding) as source:
            rows = read_rows(source, Wanted(template, id_column), kind, sheet)
            return [(row.id, row.fields.get("prompt", row.fields)) for row in rows]

    return read


CLEAN = delimited([HEADER, *ROWS])
LINES = "".join(json.dumps({"id": row_id, "prompt": prompt}) + "\n" for row_id, prompt in ROWS)
SAVED = {
    "clean.csv": CLEAN,
    "bom.csv": CLEAN.encode("utf-8-sig"),
    "utf16.csv": CLEAN.encode("utf-16"),
    "utf16be.csv": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "crlf.csv": CLEAN.replace("\n", "\r\n"),
    "cr.csv": CLEAN.replace("\n", "\r"),
    "semicolons.csv": delimited([HEADER, *ROWS], ";"),
    "sep.csv": "sep=;\n" + delimited([HEADER, *ROWS], ";"),
    "tabs.tsv": delimited([HEADER, *ROWS], "\t"),
    "excel-unicode.txt": delimited([["Report"], HEADER, *ROWS], "\t").encode("utf-16"),
    "no-ending": CLEAN,
    "quoted.csv": delimited([HEADER, *ROWS], quoting=csv.QUOTE_ALL),
    "spaced.csv": delimited([HEADER, *ROWS], quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "headings.csv": delimited([(" ID ", " Prompt\xa0"), *ROWS]),
    "gaps.csv": delimited([[], ["", ""], HEADER, [], ROWS[0], ["", " "], *ROWS[1:], []]),
    "title.csv": 'Tickets, 5" disks; March\nPrompt\n\n' + CLEAN,
    "pasted.csv": f"```csv\n{CLEAN}```\n",
    "trailing.csv": delimited([*row, "", ""] for row in [HEADER, *ROWS]),
    "joined.csv": delimited([HEADER, ROWS[0], HEADER, *ROWS[1:]]),
    "pandas.csv": delimited([["", *HEADER], *([n, *row] for n, row in enumerate(ROWS))]),
    "clean.jsonl": LINES,
    "windows.jsonl": ("\n" + LINES.replace('"id"', '"ID"')).replace("\n", "\r\n").encode("utf-8-sig"),
    "lines-with-no-ending": LINES,
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_gives_the_same_requests_however_it_was_saved(read, name):
    assert read(name, SAVED[name]) == ROWS


TEXT = st.text(st.sampled_from(list("ab ,;\t\"\n'{}=é\u2028")), min_size=1).filter(str.strip)


@given(st.lists(TEXT, min_size=1, max_size=4), st.sampled_from(",;\t"), st.booleans())
def test_any_cell_reaches_the_prompt_as_typed(read, prompts, separator, has_ids):
    rows = [(str(n) if has_ids else None, prompt) for n, prompt in enumerate(prompts)]
    saved = delimited((row[not has_ids :] for row in [HEADER, *rows]), separator)
    assert read("any.csv", saved) == rows


def test_a_comma_in_a_file_of_one_column_is_text(read):
    assert read("one.csv", "Prompt\nHello, world; again\n") == [(None, "Hello, world; again")]


def test_plain_text_is_a_prompt_a_line(read):
    lines = ['"Quoted" start', "Hello, world", "id"]
    assert read("p.txt", " \r\n\r\n".join(lines), "Say: {prompt}") == [(None, f"Say: {t}") for t in lines]


def test_a_template_draws_on_any_columns_and_never_on_the_cells_braces(read):
    saved = "Key;Ticket Title;a.b: c\n7;{body};x\n"
    found = read("t.csv", saved, "{{ {ticket_title} {a.b: c} }}", id_column="key")
    assert found == [("7", "{ {body} x }")]


def test_an_encoding_can_be_named_but_a_byte_order_mark_wins(read):
    assert read("e.csv", CLEAN.encode("cp1252"), encoding="cp1252") == ROWS
    assert read("e.csv", CLEAN.encode("utf-8-sig"), encoding="cp1252") == ROWS


def test_vendors_lines_keep_their_ids_and_bodies(read):
    body = {"model": "m", "messages": []}
    lines = [
        {"custom_id": "a", "method": "POST", "url": "/v1/chat/completions", "body": body},
        {"custom_id": "b", "params": body},
        {"key": "c", "request": body},
        {"recordId": "d", "modelInput": body},
    ]
    assert read("v.jsonl", "\n".join(map(json.dumps, lines))) == [
        ("a", {"body": body, "endpoint": "/v1/chat/completions"}),
        *((name, {"body": body}) for name in "bcd"),
    ]


def test_a_workbook_gives_what_was_typed_from_the_sheet_with_the_columns(read):
    values = [7, 0.15, 0.1 + 0.2, 1234.5, datetime.date(2027, 3, 1), True, "a\nb"]
    rows = [["Title"], [], ["ID", *"abcdef"], values, []]
    saved = workbook([["Notes"]], rows, formats={"A4": "000", "B4": "0%", "D4": '"$"#,##0.00'})
    assert read("w.xlsx", saved, "{a}|{b}|{c}|{d}|{e}|{f}") == [
        ("007", "15%|0.3|$1,234.50|2027-03-01|TRUE|a\nb")
    ]


def test_a_workbook_with_shared_and_rich_text_as_excel_writes_it_is_read(read):
    def as_excel(parts):
        sheet = parts["xl/worksheets/sheet2.xml"]
        row = '<row r="3"><c r="A3" t="str"><f>"x"</f><v>x</v></c><c r="C3" t="s"><v>1</v></c></row>'
        header = "".join(f'<c t="inlineStr"><is><t>{name}</t></is></c>' for name in ("id", "gap", "prompt"))
        before, after = sheet.partition("<sheetData")[0], "</sheetData></worksheet>"
        parts["xl/worksheets/sheet2.xml"] = f"{before}<sheetData><row>{header}</row>{row}{after}"
        parts["xl/strings.xml"] = (
            "<sst><si><t>no</t></si><si><r><t>Bold</t></r><r><t> text_x000D_\nmore</t></r>"
            "<rPh><t>hint</t></rPh></si></sst>"
        )
        link = '<Relationship Id="s" Type="x/sharedStrings" Target="strings.xml"/></Relationships>'
        rels = "xl/_rels/workbook.xml.rels"
        parts[rels] = parts[rels].replace("</Relationships>", link)

    assert read("excel.xlsx", with_parts(workbook([["x"]]), as_excel)) == [("x", "Bold text\nmore")]


def test_of_two_sheets_with_the_columns_one_must_be_chosen(read):
    saved = workbook([HEADER, ("a", "One")], [HEADER, ("b", "Two")])
    with pytest.raises(Refused, match="--sheet"):
        read("two.xlsx", saved)
    assert read("two.xlsx", saved, sheet="s1") == [("b", "Two")]


REFUSED = {
    "late-cp1252.csv": (
        b"id,prompt\r\n" + b"1,ok\r\n" * 5000 + b"2,M\xe4rz\r\n",
        "line 5002: .*--encoding cp1252",
    ),
    "column.csv": ("Report\nid;text\n1;a\n", "line 2: there is no column 'prompt', only 'id', 'text'"),
    "column.txt": ("title,body\na,b\n", "line 1: this looks like a header.*--format text"),
    "spelt.csv": ("id,kind,text\n1,prompt,a\n2,reply,b\n", "line 1: there is no column 'prompt'"),
    "twice.csv": ("id,prompt,Prompt\n1,a,b\n", "line 1: two columns are named 'prompt'"),
    "separators.csv": ("a,prompt,b;prompt;c\n", "line 1: .*ambiguous"),
    "comma.csv": (
        'id,prompt\n1,"a\nb"\n2,Hello, world\n',
        "line 4: the header has 2 columns, and this row 3",
    ),
    "break.csv": ("id,prompt\n1,Hello\nworld\n", "line 3: .*line break"),
    "open.csv": ('id,prompt\n1,"a\n2,b\n', "line 2: a double quote is never closed"),
    "swallow.csv": ('id,prompt\n1,"a\n2,"b"\n', "line 2: a double quote closes before"),
    "blank.csv": ("id,prompt\n1, \n", "line 2: there is nothing under 'prompt'"),
    "no-id.csv": ("id,prompt\n,a\n", "line 2: there is nothing under 'id'"),
    "empty.csv": ("", "it is empty"),
    "cut.jsonl": ('{"prompt": "a"}\n{"prompt": "b', "line 2: it is not JSON"),
    "array.json": ('[{"prompt": "a"}]', "line 1: it holds a list"),
    "indented.json": ('[\n  {"prompt": "a"}\n]', "line 1: a JSON array"),
    "key.jsonl": ('{"text": "a"}', "line 1: there is no column 'prompt'"),
    "deep.jsonl": ('{"prompt": "a", "x": ' + "[" * 101 + "]" * 101 + "}", "limit of 100 levels"),
    "deeper.jsonl": ("[" * 100_000, "limit of 100 levels"),
    "old.xls": (b"\xd0\xcf\x11\xe0rest", "old or locked workbook"),
    "cut.xlsx": (workbook([HEADER])[:500], "cannot be read as a workbook"),
    "formula.xlsx": (workbook([HEADER, ("a", "=A2&A2")]), "line 2: a formula has no saved value"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_file_that_could_be_misread_is_refused_with_the_line_and_cause(read, name):
    data, message = REFUSED[name]
    with pytest.raises((Refused, BadLine), match=message):
        read(name, data)


@pytest.mark.parametrize("template", ["No column", "{", "{}", 'Reply {"a": 1} to {prompt}'])
def test_a_template_that_cannot_be_meant_is_refused(template):
    with pytest.raises(Refused, match="--prompt"):
        Wanted(template, None)


def test_a_row_or_a_file_over_the_limit_is_refused(read, tmp_path):
    with pytest.raises(Refused, match="line 2: the row is over the limit of 32 MB"):
        read("long.csv", "prompt\n" + "a" * (LONGEST_ROW + 1))

    def inflate(parts):
        parts["xl/workbook.xml"] = "<a>" + " " * (LONGEST_ROW + 1)

    with pytest.raises(Refused, match="over the limit of 32 MB"):
        read("long.xlsx", with_parts(workbook([HEADER]), inflate))
    with (tmp_path / "sparse.csv").open("wb") as file:
        file.truncate(MOST_BYTES + 1)
    with pytest.raises(Refused, match="over the limit of 8,192 MB"):
        Source(file.name)
