import io
import subprocess
import sys
import tempfile
import unicodedata

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from truth import chain_with_strays, read_titanic

import anovaspline as asp
from anovaspline.cli import main, reading, spool, writing
from anovaspline.cli.cells import Spelling, labels


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def read(result):
    assert result.exit_code == 0, result.stderr
    return pd.read_csv(io.StringIO(result.stdout), dtype={"id": str})


@pytest.fixture(scope="module")
def clean():
    rng = np.random.default_rng(0)
    x = rng.normal(size=120)
    table = pd.DataFrame(
        {
            "size": (1500 + 400 * x).round(2),
            "group": np.where(x + rng.normal(size=120) > 0, "=1+1", "Größe, groß"),
            "day": pd.Timestamp("2024-01-01")
            + pd.to_timedelta(rng.integers(0, 300, 120), unit="D"),
        }
    )
    table.loc[5, "size"] = np.nan
    return table


@pytest.fixture(scope="module")
def model_file(clean, tmp_path_factory):
    path = tmp_path_factory.mktemp("cli") / "model.nc"
    asp.fit(clean).save(path)
    return path


SPELLINGS = {
    "plain": lambda t: t.to_csv(index=False),
    "semicolons": lambda t: t.to_csv(index=False, sep=";"),
    "tabs, BOM and CRLF": lambda t: (
        "\ufeff" + t.to_csv(index=False, sep="\t", lineterminator="\r\n")
    ),
    "title": lambda t: "Survey of 2024\n\n" + t.to_csv(index=False),
    "padded title": lambda t: "Survey;;\n;;\n" + t.to_csv(index=False, sep=";") + ";;\n",
    "blank rows": lambda t: t.to_csv(index=False).replace("\n", "\n\n", 9),
    "split accents": lambda t: t.to_csv(index=False).replace(
        "ö", unicodedata.normalize("NFD", "ö"), 9
    ),
    "NA": lambda t: t.to_csv(index=False, na_rep="NA"),
    "unnamed index": lambda t: t.to_csv(),
    "day first": lambda t: t.to_csv(index=False, date_format="%d.%m.%Y"),
    "month first": lambda t: t.to_csv(index=False, date_format="%m/%d/%y"),
    "month names": lambda t: t.to_csv(index=False, date_format="%d %B %Y"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_files_as_people_save_them_give_the_clean_result(clean, model_file, tmp_path, spelling):
    path = tmp_path / "data [1].csv"
    path.write_bytes(SPELLINGS[spelling](clean).encode())
    expected = asp.load(model_file).logpdf(clean)
    assert run("fit", path, "-o", tmp_path / "m.nc").exit_code == 0
    assert read(run("score", tmp_path / "m.nc", path))["logpdf"].to_numpy() == pytest.approx(
        expected
    )


@pytest.mark.parametrize(
    ("write", "option", "mend"),
    [
        (
            lambda t: t.to_csv(index=False, sep=";", decimal=",").encode(),
            "--decimal ,",
            ["--decimal", ","],
        ),
        (
            lambda t: t.to_csv(index=False, float_format="{:,.2f}".format).encode(),
            '--thousands ","',
            ["--thousands", ","],
        ),
        (
            lambda t: t.to_csv(index=False).encode("latin-1"),
            "--encoding latin-1",
            ["--encoding", "latin-1"],
        ),
        (
            lambda t: t.to_csv(index=False).encode("utf-16"),
            "--encoding utf-16",
            ["--encoding", "utf-16"],
        ),
    ],
)
def test_the_message_names_the_option_that_mends_the_file(
    clean, model_file, tmp_path, write, option, mend
):
    (path := tmp_path / "data.csv").write_bytes(write(clean))
    result = run("fit", path)
    assert result.exit_code == 1
    assert option in result.stderr
    scores = read(run("score", model_file, path, *mend))
    assert scores["logpdf"].to_numpy() == pytest.approx(asp.load(model_file).logpdf(clean))


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("d\n01/02/2024\n03/04/2024\n", [], "--dates day-first"),
        ("d\n13/02/2024\n03/14/2024\n", [], "'03/14/2024'"),
        ("x\n1.5\n2.5\noops\n", [], "data row 3 has 'oops'"),
        ("x\n" + "".join(f"{k}.5 mm\n" for k in range(30)), [], "data row 1 has '0.5 mm'"),
        ("g\nMale\nmale\nfemale\n", [], "'Male' and 'male'"),
        ("1.5,2.5\n3.5,1.0\n", [], "no header"),
        ("a,a\n1,2\n", [], "More than one column"),
        ("a,b\n1,2\n3,4\n5,6\n7,8\n1,2,3\n", [], "no column name"),
        ("0.5,a,b\n1.5,c,d\n", [], "no header"),
        ("d\n24-01-02\n24-03-05\n", [], "may begin with the year"),
        ("d\n25/12/65\n24/12/01\n", [], "century"),
        ("", [], "empty"),
        ("a,b\n", [], "0 usable rows"),
        ("a,b\n1,2\n", ["--drop", "c"], "'c'"),
        ("a,b\n1,2\n", ["--kind", "a=periodic"], "periodic:PERIOD"),
        ("a,b\n1,2\n", ["--terms", "a**"], "formula"),
        ("a,b\n1,2\n", ["-o", "data.csv"], "overwritten"),
        ("a,b\n1,2\n", ["-o", "nowhere/m.nc"], "does not exist"),
        ("a,b\n1,2\n", ["--nonsense"], "--nonsense"),
    ],
)
def test_a_mistake_is_one_line(tmp_path, monkeypatch, text, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data.csv").write_text(text)
    result = run("fit", "data.csv", *options)
    assert result.exit_code != 0
    assert message in result.stderr
    assert result.stderr.count("\n") == 1


def test_score_keeps_identifiers_and_explains(clean, model_file, tmp_path):
    ids = [f"{i:04}" for i in range(120)]
    clean.rename(columns=str.upper).assign(id=ids).to_csv(tmp_path / "new.csv", index=False)
    scores = read(run("score", model_file, tmp_path / "new.csv", "--keep", "id", "--explain"))
    assert list(scores)[:3] == ["id", "logpdf", "tail_probability"]
    assert scores["id"].tolist() == ids
    assert scores.iloc[:, 3:-1].sum(axis=1).to_numpy() == pytest.approx(scores["logpdf"].to_numpy())


def test_score_flags_stray_rows_of_the_fitted_file_and_names_their_cells(tmp_path):
    rows, wrong = chain_with_strays(2)
    pd.DataFrame(rows, columns=list("abcde")).to_csv(path := tmp_path / "rows.csv", index=False)
    run("fit", path, "-o", tmp_path / "m.nc")
    scores = read(run("score", tmp_path / "m.nc", path, "--explain"))[:30]
    assert (scores.tail_probability < 0.01).sum() >= 27
    assert (scores.unusual_cells.str[0] == np.array(list("abcde"))[wrong]).sum() >= 27


def test_predict_writes_what_the_library_gives(clean, model_file, tmp_path):
    model, path = asp.load(model_file), tmp_path / "new.csv"
    clean.drop(columns="size").to_csv(path, index=False, sep=";")
    sizes = read(run("predict", model_file, path, "SIZE", "--quantiles", "0.05,0.95"))
    assert list(sizes) == ["size", "q0.05", "q0.95"]
    expected = np.c_[model.predict("size", clean), model.quantile("size", [0.05, 0.95], clean)]
    assert sizes.to_numpy() == pytest.approx(expected)
    clean.to_csv(path, index=False)
    groups = read(run("predict", model_file, path, "group", "--keep", "group"))
    assert set(groups["predicted group"]) == {"'=1+1", "Größe, groß"}
    assert groups["P(=1+1)"].to_numpy() == pytest.approx(
        model.probabilities("group", clean)["=1+1"]
    )


def test_samples_keep_formulas_as_text_and_can_be_scored(model_file, tmp_path):
    assert run("sample", model_file, "-n", 50, "--seed", 1, "-o", tmp_path / "s.csv").exit_code == 0
    assert set(pd.read_csv(tmp_path / "s.csv")["group"]) == {"'=1+1", "Größe, groß"}
    assert np.isfinite(read(run("score", model_file, tmp_path / "s.csv"))["logpdf"]).all()
    high, low = (
        read(run("sample", model_file, "-n", 300, "--given", f"group={g}"))["size"].mean()
        for g in ("=1+1", "Größe, groß")
    )
    assert high > low + 200


def test_fit_options_reach_the_model(clean, tmp_path):
    table = clean.assign(hour=np.arange(120) * 0.7 % 24, w=1 + np.arange(120) % 3)
    table.to_parquet(tmp_path / "data.parquet")
    options = [
        "--drop",
        "day",
        "--given",
        "hour",
        "--weights",
        "w",
        "--kind",
        "hour=periodic:24",
        "--terms",
        2,
    ]
    result = run("fit", tmp_path / "data.parquet", "-o", tmp_path / "m.nc", *options)
    assert "periodic, period 24, given" in result.stdout
    expected = asp.fit(
        table.drop(columns="day"),
        2,
        given=["hour"],
        weights="w",
        columns={"hour": asp.Periodic(24)},
    )
    assert asp.load(tmp_path / "m.nc").loglik == pytest.approx(expected.loglik)


@pytest.mark.parametrize("name", ["data.csv", "data.parquet"])
def test_a_streamed_file_gives_the_same_model(clean, model_file, tmp_path, monkeypatch, name):
    monkeypatch.setattr(spool, "MEMORY_BYTES", 1)
    monkeypatch.setattr(reading, "CHUNK_ROWS", 50)
    getattr(clean, f"to_{name[5:]}")(tmp_path / name, index=False)
    run("fit", tmp_path / name, "-o", tmp_path / "m.nc")
    scores = read(run("score", tmp_path / "m.nc", tmp_path / name))
    assert scores["logpdf"].to_numpy() == pytest.approx(asp.load(model_file).logpdf(clean))


def test_a_large_file_is_parsed_once_and_leaves_nothing_behind(clean, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.setattr(spool, "MEMORY_BYTES", 1)
    parse, rows = Spelling.numbers, []
    monkeypatch.setattr(
        Spelling, "numbers", lambda *given: rows.append(len(given[2])) or parse(*given)
    )
    clean.to_csv(tmp_path / "data.csv", index=False)
    run("fit", tmp_path / "data.csv")
    assert (sum(rows), list(scratch.iterdir())) == (len(clean), [])


def test_a_temporary_folder_without_room_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    monkeypatch.setattr(spool, "MEMORY_BYTES", 1)
    with pytest.raises(asp.DataError, match="TMPDIR"), spool.spooled([{"x": np.ones(9)}]):
        pass


def test_written_numbers_read_back_exactly(rng, tmp_path):
    x = np.r_[rng.normal(size=200) * 10.0 ** rng.integers(-300, 300, 200), 1, -np.inf, np.nan]
    writing.write_csv([pd.DataFrame({"k": range(len(x)), "x": x})], tmp_path / "out.csv")
    np.testing.assert_array_equal(np.genfromtxt(tmp_path / "out.csv", delimiter=",")[1:, 1], x)


def test_demo_report_and_plugins(model_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "phi(species,island)" in run("demo").stdout
    run("report", model_file, "-o", "page.html")
    assert "flipper_length_mm" in (tmp_path / "penguins.html").read_text(encoding="utf-8")
    assert "phi(size,group)" in (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "bspline, legendre" in run("plugins").stdout


def test_help_has_examples_and_loads_nothing_slow():
    assert all("Example" in run(command, "--help").stdout for command in main.commands)
    code = "import sys, anovaspline.cli; print({'numpy', 'pandas', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("text", "dates", "expected"),
    [
        ("0\n0\n1\n0\n", None, {"0": [0, 1, 0]}),
        ("x\nNA\nNA\n1.5\n2.5\n3.5\n", None, {"x": [None, None, 1.5, 2.5, 3.5]}),
        ('x\n1.5\n""\n\n2.5\n', None, {"x": [1.5, None, 2.5]}),
        ("x,note\nNA,\n1.5,\n2.5,\n3.5,\n4.5,\n", None, {"x": [None, 1.5, 2.5, 3.5, 4.5]}),
        ("t\n2024/01/02 03:00 PM\n", "day-first", {"t": [pd.Timestamp("2024-01-02 15:00")]}),
        ("t\n2024-01-02 04:00 GMT+2\n", None, {"t": [pd.Timestamp("2024-01-02 02:00Z")]}),
    ],
)
def test_cells_are_read_as_written(tmp_path, text, dates, expected):
    (path := tmp_path / "data.csv").write_text(text)
    with reading.TableFile(path, Spelling(dates=dates)).stream(dict.fromkeys(expected)) as rows:
        chunk = rows.head()
    assert {
        k: [None if pd.isna(v) else v for v in values] for k, values in chunk.items()
    } == expected


def test_a_few_amounts_with_a_unit_are_labels(tmp_path):
    (path := tmp_path / "data.csv").write_text("dose\n" + "5 mg\n10 mg\n10 mg\n" * 100)
    assert run("fit", path, "-o", tmp_path / "m.nc").exit_code == 0
    assert asp.load(tmp_path / "m.nc").pdf({"dose": ["5 mg"]}) == pytest.approx(1 / 3, abs=0.01)


def test_a_label_matches_in_any_case_even_if_folding_splits_its_accents():
    cells = pd.Series(["Πρωτεΐνη"], dtype="string[pyarrow]")
    assert list(labels(cells, ["πρωτεΐνη"])) == ["πρωτεΐνη"]


@pytest.mark.parametrize("as_rows", [False, True])
def test_the_titanic_keeps_its_survival_rates(oracles, tmp_path, as_rows):
    cells, rows = read_titanic(oracles)
    (rows if as_rows else cells).to_csv(tmp_path / "titanic.csv", index=False)
    counts = [] if as_rows else ["--counts", "Freq"]
    fitted = run("fit", tmp_path / "titanic.csv", "-o", tmp_path / "m.nc", *counts)
    assert "phi(Class,Sex,Survived)" in fitted.stdout
    drawn = read(run("sample", tmp_path / "m.nc", "-n", 200_000, "--seed", 0))
    ours, theirs = (t["Survived"].eq("Yes").groupby([t["Sex"], t["Class"]]) for t in (drawn, rows))
    # Small groups are shrunk: the 23 women of the crew have a standard error of 0.07.
    assert ((ours.mean() - theirs.mean()).abs() < theirs.sem().clip(0.01)).all()


def test_impute_changes_only_the_empty_cells(model_file, tmp_path):
    lines = [
        "note;size;group;day",
        "007;1500,50;Größe, groß;2024-02-01",
        "x;;Größe, groß;2024-02-01",
    ]
    (path := tmp_path / "rows.csv").write_text("\n".join(lines), encoding="utf-8")
    written = run("impute", model_file, path, "--best", "--decimal", ",").stdout.splitlines()
    assert written[:2] == lines[:2]
    assert 1100 < float(written[2].split(";")[1].replace(",", ".")) < 1450


def test_censored_times_are_fitted_and_scored(rng, tmp_path):
    life, cut = rng.exponential(size=(2, 1500))
    path, saved = tmp_path / "study.csv", tmp_path / "model.nc"
    pd.DataFrame({"time": np.minimum(life, cut), "died": life < cut}).to_csv(path, index=False)
    assert run("fit", path, "--censored", "time=died", "-o", saved).exit_code == 0
    scores = read(run("score", saved, path)).logpdf
    assert np.abs(scores + np.minimum(life, cut)).median() < 0.06  # log f = log S = −t.


def test_a_total_is_linked_unless_that_is_switched_off(tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 2)).round(2), columns=[*"ab"])
    table.assign(total=(table.a + table.b).round(2)).to_csv(tmp_path / "sums.csv", index=False)
    fit = "fit", tmp_path / "sums.csv", "-o", tmp_path / "sums.nc"
    assert "total = a + b" in run(*fit).output
    drawn = read(run("sample", tmp_path / "sums.nc", "-n", 50))
    np.testing.assert_allclose(drawn.total, drawn.a + drawn.b, atol=1e-9)
    assert "exact linear function" in run(*fit, "--no-links").stderr
