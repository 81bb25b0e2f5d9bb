"""The commands, their options and their help."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import anovaspline as asp

_IN = click.Path(exists=True, dir_okay=False, path_type=Path)
_OUT = click.Path(dir_okay=False, writable=True, path_type=Path)
_READING = ("separator", "encoding", "decimal", "thousands", "units", "dates")


class _Commands(click.Group):
    """Shows a user's mistake as one line, not a traceback."""

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except BrokenPipeError:
            raise
        except click.UsageError as error:
            error.ctx = None
            raise
        except (asp.AnovaSplineError, OSError) as error:
            raise click.ClickException(" ".join(str(error).splitlines())) from error


def _reading_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option(
            "--dates",
            type=click.Choice(["day-first", "month-first"]),
            help="How to read 01/02/2024.",
        ),
        click.option(
            "--unit",
            "units",
            multiple=True,
            metavar="TEXT",
            help="Text to remove from numbers, such as % or $.",
        ),
        click.option("--thousands", metavar="CHAR", help="The thousands separator, if any."),
        click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
        click.option(
            "--encoding",
            default="utf-8",
            metavar="NAME",
            help="Any that Python knows, such as cp1252 or utf-16. The default is utf-8.",
        ),
        click.option("--separator", metavar="CHAR", help="Between cells. Found by default."),
    ):
        command = option(command)
    return command


def _check_paths(inputs: list[Path], outputs: list[Path | None]) -> None:
    """Refuse at once an output that cannot be written, or would replace a file in use."""
    taken = [os.path.realpath(path) for path in inputs if path.is_file()]
    for path in filter(None, outputs):
        if os.path.realpath(path) in taken:
            raise click.ClickException(
                f"{path} would be overwritten while in use. Choose another name."
            )
        if not path.parent.is_dir():
            raise click.ClickException(f"The folder {path.parent} does not exist. Create it first.")
        taken.append(os.path.realpath(path))


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(asp.__version__)
def main() -> None:
    """Estimate the density of a table, and see which columns interact.

    \b
    Examples:
      anovaspline demo
      anovaspline fit data.csv -o model.nc --report report.html
      anovaspline score model.nc new.csv --keep id
    """


@main.command()
@click.option(
    "-o",
    "--report",
    type=_OUT,
    default="penguins.html",
    show_default=True,
    metavar="PAGE",
    help="Where to write the report.",
)
def demo(report: Path) -> None:
    """Fit the bundled penguins table, print the summary and write the report.

    \b
    Example:
      anovaspline demo -o penguins.html
    """
    from anovaspline.cli import actions

    _check_paths([], [report])
    actions.demo(report)


@main.command()
@click.argument("data", type=_IN)
@click.option("-o", "--output", type=_OUT, metavar="MODEL", help="Save the model as a netCDF file.")
@click.option("--report", type=_OUT, metavar="PAGE", help="Write an HTML report.")
@click.option(
    "--terms",
    default="auto",
    metavar="T",
    help="A formula such as 'a*b + c', or an order such as 2.",
)
@click.option("--use", multiple=True, metavar="A,B", help="Only these columns.")
@click.option("--drop", multiple=True, metavar="A,B", help="All but these columns.")
@click.option("--given", multiple=True, metavar="A,B", help="Condition on these columns.")
@click.option("--weights", metavar="W", help="A column of sampling weights.")
@click.option("--counts", metavar="N", help="A column that says how often each row occurs.")
@click.option(
    "--kind",
    multiple=True,
    metavar="NAME=KIND",
    help="continuous[:LOWER:UPPER], categorical, discrete[:LOWER:UPPER] or periodic:PERIOD.",
)
@click.option("--label", "labels", multiple=True, metavar="NA", help="A label, not an empty cell.")
@click.option(
    "--missing",
    type=click.Choice(["auto", "drop", "raise"]),
    default="auto",
    help="Incomplete rows: auto uses the cells that they have.",
)
@click.option(
    "--censored",
    multiple=True,
    metavar="NAME=FLAG",
    help="NAME is a lower bound where FLAG is false. Also NAME=left:FLAG, and NAME=upper:NAME.",
)
@click.option("--no-links", is_flag=True, help="Link no column to those that determine it.")
@click.option("--exact", is_flag=True, help="Never integrate by Monte Carlo.")
@click.option(
    "--seed", type=click.IntRange(0), default=0, metavar="S", help="For Monte Carlo fits."
)
@_reading_options
def fit(data: Path, output: Path | None, report: Path | None, terms: str, **options: Any) -> None:
    """Fit a CSV or Parquet file, and print each column's kind and each term.

    \b
    Examples:
      anovaspline fit data.csv --drop id -o model.nc
      anovaspline fit load.csv --given hour,temp --kind hour=periodic:24
    """
    from anovaspline.cli import actions

    _check_paths([data], [output, report])
    table = actions.open_table(data, **{key: options[key] for key in (*_READING, "labels")})
    actions.fit(table, output, report, terms, options)


@main.command()
@click.argument("model", type=_IN)
@click.argument("data", type=_IN)
@click.option(
    "-o", "--output", type=_OUT, metavar="CSV", help="Write here, not to standard output."
)
@click.option("--keep", multiple=True, metavar="ID", help="Copy these columns to the output.")
@click.option(
    "--explain", is_flag=True, help="Name the unusual cells, and add each term's part of logpdf."
)
@_reading_options
def score(
    model: Path,
    data: Path,
    output: Path | None,
    keep: tuple[str, ...],
    explain: bool,
    **reading: Any,
) -> None:
    """Write each row's logpdf and tail_probability as CSV.

    \b
    Example:
      anovaspline score model.nc new.csv --keep id --explain -o scores.csv
    """
    from anovaspline.cli import actions

    _check_paths([model, data], [output])
    actions.score(asp.load(model), actions.open_table(data, **reading), output, keep, explain)


@main.command()
@click.argument("model", type=_IN)
@click.argument("data", type=_IN)
@click.option(
    "-o", "--output", type=_OUT, metavar="CSV", help="Write here, not to standard output."
)
@click.option("--best", is_flag=True, help="Give means and the likeliest labels, not draws.")
@click.option("--seed", type=click.IntRange(0), metavar="S", help="For the same draws each time.")
@_reading_options
def impute(
    model: Path, data: Path, output: Path | None, best: bool, seed: int | None, **reading: Any
) -> None:
    """Write the rows as CSV with their empty cells filled, and every other cell as it was.

    \b
    Example:
      anovaspline impute model.nc survey.csv --best -o filled.csv
    """
    from anovaspline.cli import actions

    _check_paths([model, data], [output])
    actions.impute(asp.load(model), actions.open_table(data, **reading), output, best, seed)


@main.command()
@click.argument("model", type=_IN)
@click.argument("data", type=_IN)
@click.argument("column")
@click.option(
    "-o", "--output", type=_OUT, metavar="CSV", help="Write here, not to standard output."
)
@click.option("--quantiles", metavar="Q,Q", help="Add these quantiles, such as 0.05,0.95.")
@click.option("--keep", multiple=True, metavar="ID", help="Copy these columns to the output.")
@_reading_options
def predict(
    model: Path,
    data: Path,
    column: str,
    output: Path | None,
    quantiles: str | None,
    keep: tuple[str, ...],
    **reading: Any,
) -> None:
    """Write one column's mean, or its likeliest label and each label's probability, as CSV.

    \b
    Example:
      anovaspline predict model.nc new.csv price --quantiles 0.05,0.95 --keep id
    """
    from anovaspline.cli import actions

    _check_paths([model, data], [output])
    table = actions.open_table(data, **reading)
    actions.predict(asp.load(model), table, column, output, keep, quantiles)


@main.command()
@click.argument("model", type=_IN)
@click.option(
    "-n", "count", type=click.IntRange(0), required=True, metavar="N", help="The number of rows."
)
@click.option("--seed", type=click.IntRange(0), metavar="S", help="For the same rows each time.")
@click.option("--given", multiple=True, metavar="NAME=VALUE", help="Hold a column at a value.")
@click.option(
    "-o", "--output", type=_OUT, metavar="CSV", help="Write here, not to standard output."
)
@click.option("--gaps", is_flag=True, help="Leave cells empty as the data do.")
def sample(
    model: Path,
    count: int,
    seed: int | None,
    given: tuple[str, ...],
    output: Path | None,
    gaps: bool,
) -> None:
    """Draw rows from a model, as CSV.

    \b
    Example:
      anovaspline sample model.nc -n 1000 --seed 0 --given species=Gentoo
    """
    from anovaspline.cli import actions

    _check_paths([model], [output])
    actions.sample(asp.load(model), count, seed, given, output, gaps)


@main.command()
@click.argument("model", type=_IN)
@click.option("-o", "--output", type=_OUT, required=True, metavar="PAGE", help="Where to write it.")
def report(model: Path, output: Path) -> None:
    """Write a saved model's report as one HTML page.

    \b
    Example:
      anovaspline report model.nc -o report.html
    """
    _check_paths([model], [output])
    asp.load(model).report(output)


@main.command()
def plugins() -> None:
    """List the bases, partitions and penalties that are installed.

    \b
    Example:
      anovaspline plugins
    """
    from anovaspline.cli import actions

    actions.plugins()
