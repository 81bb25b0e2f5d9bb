"""Awkward files are read right, or refused with advice that works."""

import gzip
import io
import os
import re
import shlex
import subprocess
import sys
import threading
import unicodedata
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet
import pytest
from click.testing import CliRunner

import anovaspline as asp
from anovaspline.cli import decoding, main, reading
from anovaspline.cli.actions import open_table
from anovaspline.cli.cells import TEXT, labels
from anovaspline.files import replacing

posix = pytest.mark.skipif(os.name != "posix", reason="It needs pipes and /dev/fd.")


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def columns(path, separator=None, encoding="utf-8", decimal=None, thousands=None, **spelling):
    """The file's columns as a fit sees them."""
    table = open_table(path, separator, encoding, decimal=decimal, thousands=thousands, **spelling)
    found = {name: [] for name in table.head}
    with table.stream(dict.fromkeys(found)) as rows:
        for chunk in rows.chunks():
            for name, values in chunk.items():
                found[name] += [None if pd.isna(value) else value for value in values]
    return found


def refusal(path, **options):
    with pytest.raises(asp.DataError) as caught:
        columns(path, **options)
    return str(caught.value)


def advised(path, count):
    """The first `count` options that the refusal of a file names."""
    pairs = re.findall(r"""--(\w+) ('[^']+'|"[^"]+"|[,.]|\S*[^\s.,])""", refusal(path))[:count]
    options = {name: shlex.split(value)[0] for name, value in pairs}
    if "unit" in options:
        options["units"] = [options.pop("unit")]
    return options


@pytest.fixture
def file(tmp_path):
    def write(content, name="data.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.fixture
def numbers(rng):
    return pd.DataFrame(rng.normal(50, 9, (200, 3)).round(2), columns=["a", "b", "c"])


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(reading, "CHUNK_ROWS", 100)
    monkeypatch.setattr(decoding, "_BLOCK_CHARACTERS", 64)


@pytest.fixture(scope="module")
def model_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("files") / "model.nc"
    asp.fit({"a": np.random.default_rng(0).normal(50, 9, 100)}).save(path)
    return path


@pytest.mark.parametrize("separator", ";\t|,")
@pytest.mark.parametrize("names", [["a"], ["a", "b", "c"], ["a, kg", "b, cm"]])
def test_decimal_commas_are_not_separators(numbers, file, separator, names):
    table = numbers.iloc[:, : len(names)].set_axis(names, axis=1)
    path = file(table.to_csv(index=False, sep=separator, decimal=","))
    assert "decimal comma" in refusal(path)
    assert columns(path, decimal=",") == table.to_dict("list")


def test_one_number_or_two_is_asked(file):
    path = file("mass, kg\n1,5\n2,25\n")
    assert "--separator" in refusal(path, decimal=",")
    assert columns(path, decimal=",", separator=";") == {"mass, kg": [1.5, 2.25]}


@pytest.mark.parametrize("others", ["1.5,b", '1.5,"b"'])
@pytest.mark.parametrize("faulty", ['1.5,"b', '"1.5,b'])
@pytest.mark.parametrize("row", [1, 2501, 20_000])
def test_an_unclosed_quote_is_refused_with_its_line(file, others, faulty, row):
    lines = ['x,"two\nlines"', *[others] * 20_000]
    lines[row] = faulty
    assert f"line {row + 2} " in refusal(file("\n".join(lines) + "\n"))


@pytest.mark.parametrize("faulty", ["1", "1,2", "1,2,3,4", "1,2,3,", "1,2\x00,3"])
@pytest.mark.parametrize("row", [1, 100, 101, 300])
def test_a_damaged_row_is_refused_wherever_it_falls(file, small_chunks, faulty, row):
    lines = ["a,b,c", *["1,2,3"] * 300]
    lines[row] = faulty
    assert ("NUL" if "\0" in faulty else f"line {row + 1} ") in refusal(file("\n".join(lines)))


@pytest.mark.parametrize("width", [1, 3])
@pytest.mark.parametrize("ends", [["\n"], ["\r\n"], ["\n"] * 30 + ["\r", "\r\n", "\n\n"]])
def test_blocks_with_and_without_quotes_are_read_alike(rng, file, small_chunks, width, ends):
    spelt = {"a": "a", " é ": "é", "中 文": "中 文", "NA": None, '"p,\nq\n""r"""': 'p,\nq\n"r"'}
    rows = rng.choice(list(spelt), (900, width), p=[0.3, 0.3, 0.3, 0.08, 0.02])
    names = list("xyz"[:width])
    text = "".join(",".join(row) + rng.choice(ends) for row in [names, *rows])
    expected = {name: [spelt[cell] for cell in rows[:, k]] for k, name in enumerate(names)}
    assert columns(file(text), separator=",") == expected
    assert f"line {len(text.splitlines()) + 1} " in refusal(file(text + '"a'), separator=",")


@pytest.mark.parametrize(("suffix", "codec"), [("gz", "gzip"), ("zst", "zstd"), ("bz2", "bz2")])
def test_a_compressed_file_is_read_only_if_whole(numbers, file, suffix, codec):
    path = file(b"", f"data.csv.{suffix}")
    with pa.output_stream(path, compression=codec) as stream:
        stream.write(numbers.to_csv(index=False).encode())
    assert columns(path) == numbers.to_dict("list")
    packed = path.read_bytes()
    for kept in (len(packed) // 2, len(packed) - 1):
        assert "could not be read" in refusal(file(packed[:kept], path.name))


def test_a_wrong_checksum_is_refused(numbers, file):
    packed = bytearray(gzip.compress(numbers.to_csv(index=False).encode()))
    packed[-6] ^= 1
    assert "could not be read" in refusal(file(packed, "data.csv.gz"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("n;g\n1.016;a\n624;b\n2.335;a\n", [1016, 624, 2335]),
        ("n;g\n1.016;a\n-12.400;b\n", [1016, -12400]),
        ("n\tg\n1.016\ta\n624\tb\n", [1016, 624]),
        ("n\n1.016\n624\n", [1016, 624]),
        ("n;g\n" + "624;a\n" * 150 + "1.016;b\n", [624] * 150 + [1016]),
    ],
)
def test_a_point_that_may_separate_thousands_is_asked(file, small_chunks, text, expected):
    path = file(text)
    assert columns(path, **advised(path, 1))["n"] == expected
    assert 1.016 in columns(path, decimal=".")["n"]


@pytest.mark.parametrize(
    "text",
    ["n;g\n1.016;a\n2.5;b\n", "n;x\n1.016;0.125\n624;1\n", "n,g\n1.016,a\n624,b\n", "n\n1.016\n"],
)
def test_a_plain_decimal_point_needs_no_option(file, text):
    assert columns(file(text))["n"][0] == 1.016


@pytest.mark.parametrize("codes", [["02134", "10001", "94105"], ["001", "01", "1"]])
def test_codes_are_labels_and_are_written_back(file, tmp_path, codes):
    path = file("code\n" + "\n".join(codes * 30))
    assert run("fit", path, "-o", tmp_path / "m.nc").exit_code == 0
    assert set(run("sample", tmp_path / "m.nc", "-n", 200).stdout.split()[1:]) == set(codes)
    scores = pd.read_csv(io.StringIO(run("score", tmp_path / "m.nc", path).stdout))
    assert scores["logpdf"].to_numpy() == pytest.approx(np.log(1 / 3), abs=0.01)


@pytest.mark.parametrize("place", [0, 250, 500])
def test_one_code_anywhere_makes_labels_of_the_column(file, tmp_path, small_chunks, place):
    codes = [str(10_000 + k % 25) for k in range(500)]
    codes.insert(place, "02134")
    path = file("zip\n" + "\n".join(codes))
    assert columns(path) == {"zip": codes}
    assert run("fit", path, "-o", tmp_path / "m.nc").exit_code == 0
    assert asp.load(tmp_path / "m.nc").pdf({"zip": ["10003"]}) == pytest.approx(0.04, abs=0.01)


def test_padded_numbers_can_be_declared_numbers(file, tmp_path):
    path = file("hour,n\n" + "".join(f"{k % 24:02},0{1 + k % 3}\n" for k in range(96)))
    result = run("fit", path, "--kind", "hour=periodic:24", "--counts", "n")
    assert "periodic, period 24" in result.stdout
    assert "=continuous" in refusal(file("x\n007\n1.5\n"))


@pytest.mark.parametrize(
    "text",
    [
        "a,b\r\n1,x\n2,y\r3,x\r\n",
        "a|b\n1|x\n2|y\n3|x",
        'a, b\n1, "x"\n2, "y"\n3, "x"\n',
        "a,b\n1,x,\n2,y,\n3,x,\n",
        "a,b,\n1,x\n2,y\n3,x\n",
        "a,b\n1,x\n2,y\na,b\n3,x\n",
        "Survey\na,b\n1,x\n2,y\na,b\n3,x\n",
        "Sales, 2024\n\na,b\n1,x\n2,y\n3,x\n",
        "sep=;\na;b\n1;x\n2;y\n3;x\n",
        "Sales, by region, 2024\n\na;b\n1;x\n2;y\n3;x\n",
    ],
)
def test_layouts(file, text):
    assert columns(file(text)) == {"a": [1, 2, 3], "b": ["x", "y", "x"]}


@pytest.mark.parametrize("top", ["g\n", "g\n\n", "Survey\n\ng\n"])
def test_the_header_of_one_column_of_labels(file, top):
    assert columns(file(top + "a\nb\na\n")) == {"g": ["a", "b", "a"]}


@pytest.mark.parametrize("text", ["a\nb\na\n", "a,x\nb,y\na,x\n", "a,x\nb,x\na,y\n"])
def test_labels_without_a_header_are_refused(file, text):
    assert "no header" in refusal(file(text))


def test_a_header_may_hold_line_breaks_and_other_separators(file):
    path = file('"mass\n(kg, dry)";"a,b\nc,d"\n1;2\n3;5\n')
    assert columns(path) == {"mass\n(kg, dry)": [1, 3], "a,b\nc,d": [2, 5]}


def test_a_very_wide_file(rng, file):
    table = pd.DataFrame(rng.integers(0, 9000, (3000, 1000)) / 8).add_prefix("x")
    pa.csv.write_csv(pa.table(table), path := file(b""))
    wide = open_table(path, None, "utf-8", decimal=None, thousands=None)
    assert list(wide.head) == list(table)
    with wide.stream({"x999": None}) as rows:
        assert np.array_equal(np.hstack([chunk["x999"] for chunk in rows.chunks()]), table["x999"])


@posix
def test_a_named_pipe_is_read(numbers, tmp_path, small_chunks):
    os.mkfifo(path := tmp_path / "pipe")
    threading.Thread(target=path.write_text, args=[numbers.to_csv()], daemon=True).start()
    assert columns(path) == numbers.to_dict("list")


@posix
def test_standard_input_is_read_and_standard_output_is_appended_to(model_file, file):
    log = file("earlier\n", "log.csv")
    command = ["-m", "anovaspline", "score", model_file, "/dev/stdin", "-o", "/dev/stdout"]
    with log.open("a") as output:
        subprocess.run([sys.executable, *command], input=b"a\n50\n", stdout=output, check=True)
    earlier, header, row = log.read_text().splitlines()
    assert (earlier, header) == ("earlier", "logpdf,tail_probability")
    assert float(row.split(",")[0]) == pytest.approx(asp.load(model_file).logpdf({"a": [50]})[0])


@posix
def test_any_file_sent_to_an_open_stream_is_appended(file):
    log = file("earlier\n")
    with log.open("a") as output, replacing(f"/dev/fd/{output.fileno()}") as draft:
        draft.write_text("later\n")
    assert log.read_text() == "earlier\nlater\n"


@pytest.mark.parametrize(
    ("encoding", "mark"),
    [("cp1252", "")]
    + [
        (f"utf-{k}-{end}", mark)
        for k in (16, 32)
        for end in ("le", "be")
        for mark in ("", "\ufeff")
    ],
)
@pytest.mark.parametrize("name", ["price", "€"])
def test_the_advised_encoding_works(file, encoding, mark, name):
    path = file(f"{mark}{name},g\n1,œuf\n2,“5 €”\n".encode(encoding))
    expected = {name: [1, 2], "g": ["œuf", "“5 €”"]}
    assert columns(path, encoding=encoding) == expected
    assert columns(path, **advised(path, 1)) == expected


def test_any_encoding_can_be_named(file):
    path = file("名,x\n東京,1\n".encode("shift-jis"))
    assert columns(path, encoding="Shift_JIS") == {"名": ["東京"], "x": [1]}
    assert "unknown" in refusal(path, encoding="base64")
    assert columns(file("g\n€\n".encode("cp1252")), encoding="latin-1") == {"g": ["€"]}
    assert columns(file("g\né\n".encode("utf-16-le")), encoding="utf-16") == {"g": ["é"]}


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_a_workbook_is_named_as_one(file, encoding):
    with zipfile.ZipFile(path := file(b"", "book.xlsx"), "w") as book:
        book.writestr("xl/workbook.xml", "<workbook/>")
    assert "Save the sheet as CSV" in refusal(path, encoding=encoding)


@pytest.mark.parametrize("label", ["Total", "", "Yhteensä"])
@pytest.mark.parametrize("summed", [["a"], ["a", "b", "c"]])
@pytest.mark.parametrize("shift", [0, -50])
def test_a_last_row_of_totals_is_named(numbers, file, small_chunks, label, summed, shift):
    table = (numbers + shift).round(2).assign(g=["x", "y"] * 100)
    table.loc[200] = table[summed].sum().round(2).to_dict() | {"g": label}
    assert "data row 201, holds totals" in refusal(file(table.to_csv(index=False)))


@pytest.mark.parametrize(
    "values", [[1, 2, 3], [1, 2, 4, 8, 16, 32, 63], [0, 1, 0, 0, 1], [0] * 9, [5] * 8 + [40]]
)
def test_a_chance_sum_is_data(file, values):
    assert columns(file("x\n" + "\n".join(map(str, values)))) == {"x": values}


@pytest.mark.parametrize(
    ("form", "count"),
    [("{}%", 1), ("{} %", 1), ("${:,}", 2), ("€ {}", 1), ("R${}", 1), ("{} mm", 1)],
)
def test_the_advice_on_units_leads_to_numbers(file, form, count):
    values = list(range(1200, 0, -40))
    path = file(pd.DataFrame({"x": map(form.format, values)}).to_csv(index=False))
    assert ("categorical" in refusal(path)) == form.endswith("mm")
    assert columns(path, **advised(path, count)) == {"x": values}


def test_a_sign_may_come_before_or_after_the_currency(file):
    assert columns(file("x\n-$5\n$-6\n7\n"), units=["$"]) == {"x": [-5, -6, 7]}


@pytest.mark.parametrize("between", [0, 150])
def test_labels_that_differ_in_case_and_in_how_accents_are_saved(file, small_chunks, between):
    split = unicodedata.normalize("NFD", "école")
    assert "'École' and 'école'" in refusal(file("g\nÉcole\n" + "b\n" * between + split))


def test_parquet_keys_are_copied_exactly(model_file, tmp_path):
    keys = [2**53 + 1, None, 2**53 + 3]
    pa.parquet.write_table(pa.table({"id": keys, "a": [40.0, 50, 60]}), tmp_path / "t.parquet")
    lines = run("score", model_file, tmp_path / "t.parquet", "--keep", "id").stdout.splitlines()
    assert [line.split(",")[0] for line in lines[1:]] == [str(key or "") for key in keys]


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(10, 410, 2, name="id"),
        pd.Index([f"k{k}" for k in range(200)], name="id"),
        pd.MultiIndex.from_product([range(100), ["a", "b"]], names=["id", "arm"]),
        pd.Index(np.arange(200) ** 2),
    ],
)
def test_a_parquet_index_is_a_column_if_it_is_named(numbers, tmp_path, small_chunks, index):
    (table := numbers.set_axis(index)).to_parquet(tmp_path / "t.parquet")
    expected = table.reset_index(drop=index.names == [None])
    assert columns(tmp_path / "t.parquet") == expected.to_dict("list")


def test_parquet_integer_names_and_ordered_levels(rng, tmp_path, small_chunks):
    levels = ["low", "mid", "high"]
    grades = pd.Categorical(np.repeat(levels[::-1], 100), levels, ordered=True)
    table = pd.DataFrame({0: rng.normal(size=300), 1: grades})
    table.to_parquet(tmp_path / "t.parquet", row_group_size=100)
    assert run("fit", tmp_path / "t.parquet", "-o", tmp_path / "m.nc").exit_code == 0
    drawn = asp.load(tmp_path / "m.nc").sample(5)["1"]
    assert (list(drawn.cat.categories), drawn.cat.ordered) == (levels, True)
    assert run("score", tmp_path / "m.nc", tmp_path / "t.parquet", "--keep", "0").exit_code == 0


def test_a_space_that_does_not_break_makes_no_new_label(file):
    assert "has both" in refusal(file("g\nNew York\nNew\u00a0York\n"))
    assert list(labels(pd.Series(["New\u00a0York"], dtype=TEXT), ["New York"])) == ["New York"]


def test_a_feather_file_is_named_as_one(numbers, file):
    pa.feather.write_feather(numbers, path := file(b"", "data.feather"))
    assert "Feather" in refusal(path)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x\ninf\n1.5\n2.5\n3.5\n", {"x": [np.inf, 1.5, 2.5, 3.5]}),
        ('g\n""\nrare\na\nb\na\n', {"g": [None, "rare", "a", "b", "a"]}),
        ("full name\nAda King\nAl Roth\n", {"full name": ["Ada King", "Al Roth"]}),
        ("dose given\n5 mg\n10 mg\n", {"dose given": ["5 mg", "10 mg"]}),
        (",g\n0,a\n1,b\n", {"g": ["a", "b"]}),
    ],
)
def test_a_header_is_not_taken_for_a_title(file, capsys, text, expected):
    assert columns(file(text)) == expected
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    "top",
    [
        "Survey\n",
        "Survey,2024,\n",
        "Survey,,\nof 2024,,\n",
        "Sales, by region\n",
        "# a, b, c, d\n",
        "A\nB\n\n",
    ],
)
def test_each_skipped_title_is_reported(numbers, file, capsys, top):
    assert columns(file(top + numbers.to_csv(index=False))) == numbers.to_dict("list")
    lines = re.findall(r"Skipped line (\d)", capsys.readouterr().err)
    assert lines == ["1", "2"][: len(top.strip().splitlines())]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x\nmissing\n1.5\n2.5\n3.5\n", "data row 1 has 'missing'"),
        ("dose\nnone\ntrace\nlow\n" + "0.126\n" * 9, "data row 1 has 'none'"),
        ("genre\nWar|Noir\nEpic|War\nCrime|Epic\n", "--separator"),
        ("id,colour\np,q,r\na,b,c\nd,e,f\n", "The header is line 1"),
        ("sex,,\nf,red,tall\nm,blue,short\nf,green,short\n", "The header is line 1"),
        ("# made by A, B\nx,y\n1,2\n3,4\n5,7\n", "The header is line 1"),
        ("T\nx,y\nkg,cm\n1,2\n3,4\n5,7\n", "The header is line 2"),
        (",,x\na,p,1.5\na,q,2.5\nb,p,3.5\n", "name every column"),
        ("x\ty\nr1\t1.5\t2\nr2\t2.5\t3\n", "row names"),
        (",a,b\n,x,y\n0,p,q\n1,r,s\n", "second row"),
        ("'g','h'\n'a','b'\n'c','d'\n", "single quotes"),
        ("g,x\na\\,b,1\nc,2\nd,3\n", "double quotes"),
        ("Weight, kg\n1,5\n2,25\n", "one number or two"),
        ("x\n1.5\n($12.07)\n2\n", "minus sign"),
        ("x\n1.5\n.\n2\n", "stands for an empty cell"),
    ],
)
def test_a_refusal_names_the_true_cause(file, text, cause):
    assert cause in refusal(file(text))


@pytest.mark.parametrize("text", ["c x\na 1.5\nb 2.5\n", '"c" "x"\n"a" 1.5\n"b" 2.5\n'])
def test_spaces_as_separators_are_asked(file, text):
    path = file(text)
    assert columns(path, **advised(path, 1)) == {"c": ["a", "b"], "x": [1.5, 2.5]}


@pytest.mark.parametrize("mark", "-/.")
def test_a_short_year_that_may_come_first_is_asked(file, mark):
    path = file("d\n24/01/15\n23/03/05\n".replace("/", mark))
    assert "may begin with the year" in refusal(path)
    assert columns(path, dates="day-first")["d"][0] == pd.Timestamp("2015-01-24")


def test_versions_are_not_dates(file):
    assert "v=categorical" in refusal(file("v\n1.2.10\n1.14.11\n"))


def test_durations_are_read_as_pandas_writes_them(file, tmp_path):
    table = pd.DataFrame({"wait": pd.to_timedelta(np.arange(-5, 60) * 4000.5, "s")})
    path = file(table.to_csv(index=False))
    assert columns(path) == table.to_dict("list")
    assert run("fit", path, "-o", tmp_path / "m.nc").exit_code == 0
    scores = pd.read_csv(io.StringIO(run("score", tmp_path / "m.nc", path).stdout))
    assert scores["logpdf"].to_numpy() == pytest.approx(asp.fit(table).logpdf(table))
    assert "holds durations" in refusal(file(table.to_csv(index=False) + "soon\n"))


@pytest.mark.parametrize("label", ["g", None])
@pytest.mark.parametrize("order", ["data Total Mean", "data Total Source", "Total data"])
def test_labelled_totals_are_named_wherever_they_are(numbers, file, small_chunks, label, order):
    parts = {"data": numbers.rename(str), "Source": pd.DataFrame(index=["Source: ONS"])}
    parts |= {"Total": numbers.sum().to_frame("Total").T, "Mean": numbers.mean().to_frame("Mean").T}
    table = pd.concat(parts[part] for part in order.split())
    table.index = [f"r{name}" if name.isdigit() else name for name in table.index]
    row = list(table.index).index("Total") + 1
    assert f"data row {row}, holds totals" in refusal(file(table.to_csv(index_label=label)))


def test_the_margins_of_a_long_table_are_refused(rng, file):
    a, b = rng.choice(["p", "q"], (2, 200))
    counts = pd.crosstab(a, b, margins=True).stack().rename("n")
    assert "holds totals" in run("fit", file(counts.to_csv()), "--counts", "n").stderr


def test_a_label_such_as_all_may_be_data(numbers, file):
    table = numbers.assign(g=["all", "some"] * 100)
    assert columns(file(table.to_csv(index=False))) == table.to_dict("list")


@pytest.mark.parametrize("between", [0, 150])
@pytest.mark.parametrize(
    ("one", "other", "units"),
    [("2 kg", "500 g", ["kg", "g"]), ("46%", "0.49", ["%"]), ("$5", "€5", ["$", "€"])],
)
def test_a_column_has_one_unit(file, small_chunks, between, one, other, units):
    text = f"x\n{one}\n" + "0\n" * between + f"{other}\n"
    assert "mixes units" in refusal(file(text), units=units)
    assert list(columns(file(f"x,y\n{one},{other}\n"), units=units)) == ["x", "y"]


@pytest.mark.parametrize("kind", [[], ["--kind", "g=categorical"]])
def test_na_can_be_kept_as_a_label(file, tmp_path, kind):
    path = file("g\n" + "EU\nNA\nAS\nEU\n" * 50)
    assert ("--label NA" in run("fit", path, *kind).stderr) == bool(kind)
    assert run("fit", path, "--label", "NA", "-o", tmp_path / "m.nc", *kind).exit_code == 0
    scores = pd.read_csv(io.StringIO(run("score", tmp_path / "m.nc", path).stdout))
    assert np.exp(scores["logpdf"][1]) == pytest.approx(0.25, abs=0.01)


@pytest.mark.parametrize(
    ("text", "read"),
    [
        ("Heights in 2024\nx\n1.5\n2.5\n3.25\n", True),
        ("body mass\nmissing\n1.5\n2.5\n3.25\n", False),
    ],
)
def test_a_phrase_directly_above_one_column_is_a_title(tmp_path, text, read):
    (path := tmp_path / "data.csv").write_text(text)
    result = CliRunner().invoke(main, ["fit", str(path)])
    assert ("phi(x)" in result.stdout, "'missing'" in result.stderr) == (read, not read)
