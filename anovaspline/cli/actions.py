"""What each command does. It is imported only once a command runs, so that --help is quick."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import starmap
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd

import anovaspline as asp
from anovaspline.cli import cells
from anovaspline.cli.cells import Parser, Spelling
from anovaspline.cli.reading import TableFile
from anovaspline.cli.writing import write_csv
from anovaspline.data.encoding import Codec
from anovaspline.data.kinds import Kind
from anovaspline.data.sources import Chunk
from anovaspline.distribution.explanation import UNUSUAL
from anovaspline.errors import DataError
from anovaspline.terms import check_names

_NAMED_CELLS = 3  # The most unusual cells that a score names.

logging.getLogger("anovaspline").addHandler(logging.NullHandler())  # The summary shows the notes.


def open_table(path: Path, separator: str | None, encoding: str, **spelling: Any) -> TableFile:
    """Check the reading options, and open the file with them."""
    if spelling["decimal"] and spelling["decimal"] == spelling["thousands"]:
        raise DataError(f"--decimal and --thousands are both {spelling['decimal']!r}. Change one.")
    separator = separator and separator.replace(r"\t", "\t")
    if separator and (len(separator) > 1 or separator in '"\r\n'):
        raise DataError(f"--separator {separator!r} must be one character, such as ';' or '\\t'.")
    return TableFile(path, Spelling(**spelling), separator, encoding)


def _resolve(names: Iterable[str], columns: Sequence[str], where: str) -> list[str]:
    """Return the column of each name, matched exactly or else in another letter case."""
    found = []
    for name in names:
        alike = [column for column in columns if column.casefold() == name.casefold()]
        found.append(alike[0] if name not in columns and len(alike) == 1 else name)
    check_names(found, columns, where)
    return found


def _listed(options: Iterable[str], columns: Sequence[str], where: str) -> list[str]:
    """Return the columns in comma-separated lists. An option that is a whole name is not split."""
    return _resolve(
        (
            name.strip()
            for text in options
            for name in ([text] if text in columns else text.split(","))
        ),
        columns,
        where,
    )


def _assignment(text: str, columns: Sequence[str], where: str) -> tuple[str, str]:
    """Split NAME=VALUE into a column and a value, either of which may hold an equals sign."""
    if "=" not in text:
        raise DataError(f"{where} {text!r} must have the form NAME=VALUE.")
    name = next(
        (column for column in columns if text.startswith(f"{column}=")), text.partition("=")[0]
    )
    return _resolve([name], columns, where)[0], text[len(name) + 1 :]


def _kind(text: str) -> Kind:
    word, *numbers = text.lower().split(":")
    kinds = {
        "continuous": asp.Continuous,
        "categorical": asp.Categorical,
        "discrete": asp.Discrete,
        "periodic": asp.Periodic,
    }
    try:
        if numbers and word == "categorical":
            raise TypeError
        return kinds[word](*(float(number) if number else None for number in numbers))
    except DataError:
        raise
    except KeyError, TypeError, ValueError:
        raise DataError(
            f"The kind {text!r} must be continuous, continuous:LOWER:UPPER, categorical, discrete, "
            "discrete:LOWER:UPPER or periodic:PERIOD."
        ) from None


def _censoring(text: str, columns: Sequence[str]) -> asp.Censored:
    """Read FLAG, left:FLAG, right:FLAG or upper:NAME."""
    word, _, name = text.partition(":")
    if text in columns or word.lower() not in ("left", "right", "upper"):
        word, name = "right", text
    (partner,) = _resolve([name], columns, "--censored")
    return (
        asp.Censored(upper=partner)
        if word.lower() == "upper"
        else asp.Censored(partner, word.lower())
    )


def _show(model: asp.Model, output: Path | None, report: Path | None) -> None:
    if output:
        model.save(output)
    # Importances can take longer than the fit, so they are shown only if a report needs them.
    click.echo(f"{model!r}\n\n{model.summary(importance=bool(report))!r}")
    if report:
        model.report(report)
    for path in filter(None, (output, report)):
        click.echo(f"Wrote {path}", err=True)


def demo(report: Path) -> None:
    """Fit the penguins."""
    _show(asp.fit(asp.penguins()), None, report)


def fit(
    table: TableFile,
    output: Path | None,
    report: Path | None,
    terms: str,
    options: Mapping[str, Any],
) -> None:
    """Fit a file."""
    columns = list(table.head.columns)
    use, drop, given = (
        _listed(options[key], columns, f"--{key}") for key in ("use", "drop", "given")
    )
    roles = {
        key: _resolve([options[key]], columns, f"--{key}")[0]
        for key in ("weights", "counts")
        if options[key]
    }
    kinds = {
        name: _kind(text)
        for name, text in (_assignment(text, columns, "--kind") for text in options["kind"])
    }
    censored = {
        name: _censoring(text, columns)
        for name, text in (_assignment(text, columns, "--censored") for text in options["censored"])
    }
    partners = [how.partner for how in censored.values()]
    if terms != "auto" and not terms.isdecimal():
        use = list(asp.Terms(terms, [name for name in use or columns if name not in drop]).columns)
    names = [
        name
        for name in columns
        if (name in (use or columns) and name not in drop)
        or name in [*given, *roles.values(), *partners]
    ]
    parsers: dict[str, Parser | None] = dict.fromkeys(names)
    for name in names:
        if isinstance(kinds.get(name), asp.Categorical):
            parsers[name] = partial(cells.labels, kept=table.spelling.labels)
            if not table.spelling.labels and table.head[name].isin(["NA"]).any():
                click.echo(f"NA in {name!r} is an empty cell, unless you pass --label NA", err=True)
        elif name in kinds or name in [*roles.values(), *censored, *partners]:
            parsers[name] = table.parser(name, codes=False)
    with table.stream(parsers) as rows:
        # A column that is named is never left out.
        declared = dict.fromkeys(use) | kinds
        model = asp.fit(
            rows,
            int(terms) if terms.isdecimal() else terms,
            columns={
                name: kind
                for name, kind in declared.items()
                if name in names and name not in partners
            },
            given=given,
            missing=options["missing"],
            censored=censored,
            links=False if options["no_links"] else "auto",
            seed=options["seed"],
            integration="exact" if options["exact"] else "auto",
            weights=roles.get("weights"),
            counts=roles.get("counts"),
        )
    _show(model, output, report)


def _parser(codec: Codec, spelling: Spelling) -> Parser:
    """Return the parser for a column whose type the model knows."""
    if codec.labels:
        return partial(cells.labels, levels=codec.labels)
    if codec.storage == "datetime":
        return partial(spelling.times, codec.name, None)
    return cells.labels if codec.storage == "timedelta" else partial(spelling.numbers, codec.name)


def _reading_for(
    model: asp.Model, table: TableFile, unread: str | None = None
) -> tuple[list[str], dict[str, Parser]]:
    """Return the columns that a model reads, and a parser for each under its name in the file."""
    columns, codecs = list(table.head.columns), model.codecs[: len(model.columns)]
    parsers = {c.name: _parser(c, table.spelling) for c in codecs if c.name != unread}
    for name, how in model.record.censored.items():
        if name != unread and how.partner.casefold() in map(str.casefold, columns):
            parsers[how.partner] = parsers[name] if how.upper else cells.labels
    return list(parsers), dict(
        zip(_resolve(parsers, columns, "The model"), parsers.values(), strict=True)
    )


def impute(
    model: asp.Model, table: TableFile, output: Path | None, best: bool, seed: int | None
) -> None:
    """Fill a file's empty cells, chunk by chunk."""
    (names, parsers), rng = (
        _reading_for(model, table),
        np.random.default_rng(0 if best and seed is None else seed),
    )

    def filled(frame: pd.DataFrame, chunk: Chunk) -> pd.DataFrame:
        rows = pd.DataFrame(dict(zip(names, chunk.values(), strict=True)), frame.index)
        whole, written = (
            model.impute(rows, rng, how="best" if best else "draw"),
            frame.drop(columns="", errors="ignore"),
        )
        for name, own in zip(names, parsers, strict=True):
            if (new := rows[name].isna() & whole[name].notna()).any():
                written[own] = (
                    written[own].astype(object).mask(new, table.spelling.written(whole[name][new]))
                )
        return written

    write_csv(starmap(filled, table.rows(parsers)), output, table.spelling.separator)


def score(
    model: asp.Model, table: TableFile, output: Path | None, keep: Sequence[str], explain: bool
) -> None:
    """Score a file, chunk by chunk."""
    kept = _listed(keep, list(table.head.columns), "--keep")
    names, parsers = _reading_for(model, table)

    def scored(frame: pd.DataFrame, chunk: Chunk) -> pd.DataFrame:
        rows = dict(zip(names, chunk.values(), strict=True))
        scores = pd.DataFrame(
            {"logpdf": model.logpdf(rows), "tail_probability": model.tail_probability(rows)},
            frame.index,
        )
        parts = [frame[kept], scores]
        if explain:
            terms = model.contributions(rows).to_pandas().set_axis(frame.index)
            parts.append(terms if "missing" in terms else terms.assign(missing=0.0))
            parts.append(_unusual_cells(model.explain(rows)).set_axis(frame.index))
        return pd.concat(parts, axis=1)

    write_csv(starmap(scored, table.rows(parsers)), output)


def _unusual_cells(tails: pd.DataFrame) -> pd.Series:
    """Return each row's most unusual cells as text, with their tail probabilities."""
    p, names = tails.fillna(1).to_numpy(), tails.columns
    text = pd.Series("", tails.index, name="unusual_cells")
    for i in np.flatnonzero(p.min(axis=1, initial=1) < UNUSUAL):
        worst = (j for j in np.argsort(p[i], kind="stable")[:_NAMED_CELLS] if p[i, j] < UNUSUAL)
        text.iloc[i] = "; ".join(f"{names[j]} ({p[i, j]:.1g})" for j in worst)
    return text


def predict(
    model: asp.Model,
    table: TableFile,
    column: str,
    output: Path | None,
    keep: Sequence[str],
    quantiles: str | None,
) -> None:
    """Predict one column of a file, chunk by chunk."""
    (name,) = _resolve([column], model.columns, "COLUMN")
    kept = _listed(keep, list(table.head.columns), "--keep")
    names, parsers = _reading_for(model, table, unread=name)
    try:
        levels = [float(text) for text in quantiles.split(",")] if quantiles else []
    except ValueError:
        raise DataError(f"--quantiles {quantiles!r} must be numbers, such as 0.05,0.95.") from None
    codec = model.codecs[model.columns.index(name)]
    if levels and not getattr(codec.kind, "ordered", True):
        raise DataError(
            f"The labels of {name!r} have no order, and so no quantiles. Drop --quantiles."
        )

    def predicted(frame: pd.DataFrame, chunk: Chunk) -> pd.DataFrame:
        rows = dict(zip(names, chunk.values(), strict=True)) | {name: np.full(len(frame), None)}
        best = model.predict(name, rows)
        parts = [best.rename(f"predicted {name}") if name in kept else best]
        if codec.labels:
            parts.append(model.probabilities(name, rows).rename(columns="P({})".format))
        if levels:
            values = model.quantile(name, levels, rows)
            parts.append(pd.DataFrame(values, columns=[f"q{q:g}" for q in levels]))
        return pd.concat([frame[kept], *(part.set_axis(frame.index) for part in parts)], axis=1)

    write_csv(starmap(predicted, table.rows(parsers)), output)


def sample(
    model: asp.Model,
    n: int,
    seed: int | None,
    given: Sequence[str],
    output: Path | None,
    gaps: bool,
) -> None:
    """Draw rows, a batch at a time."""
    values = {}
    for name, text in (_assignment(text, model.columns, "--given") for text in given):
        codec = model.codecs[model.columns.index(name)]
        parse = _parser(codec, Spelling(decimal="."))
        values[name] = parse(pd.Series([text], dtype=cells.TEXT))[0]
    if absent := [name for name in model.given if name not in values]:
        raise DataError(
            f"The model is conditional on {absent[0]!r}. Pass --given '{absent[0]}=VALUE'."
        )
    density, rng, batch = model.condition(values), np.random.default_rng(seed), 1 << 18
    write_csv(
        (
            density.sample(min(batch, n - start), rng, gaps=gaps)
            for start in range(0, max(n, 1), batch)
        ),
        output,
    )


def plugins() -> None:
    """List the plugins."""
    for plugin in asp.plugins():
        click.echo(plugin.name)
        parts = {
            "bases": plugin.bases,
            "partitions": plugin.partitions,
            "penalties": plugin.penalties,
        }
        for what, names in (parts | {"failed": [plugin.error] if plugin.error else []}).items():
            if names:
                click.echo(f"  {what + ':':<12}{', '.join(names)}")
