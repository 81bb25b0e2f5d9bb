"""A distribution as the user sees it, in the data's own names and units.

A `Density` encodes the rows that it is given, passes the question to a `Section` of a distribution,
which works on floats and on the positions of columns, and decodes the answer.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from anovaspline.arrays import BLOCK_ROWS, Floats
from anovaspline.axes.axis import holds_labels
from anovaspline.data import sources
from anovaspline.data.censoring import Censored, with_intervals
from anovaspline.data.encoding import Codec
from anovaspline.data.kinds import Categorical, Kind
from anovaspline.data.matching import match_columns
from anovaspline.data.observations import Observations
from anovaspline.distribution import explanation
from anovaspline.distribution.anomaly import tail_probabilities
from anovaspline.distribution.filling import best_values, filled_in
from anovaspline.distribution.gaps import GapTree, draw_gaps
from anovaspline.distribution.section import Section
from anovaspline.errors import DataError, TooLargeError
from anovaspline.terms import as_names, check_names
from anovaspline.threads import in_threads

MAX_SAMPLE_CELLS = 1 << 29  # Four gigabytes of floats.


@dataclass(frozen=True)
class Origin:
    """What a density knows of the table that it was fitted to, beyond its columns' values.

    That is how they were `censored`, where they were empty, and the `layout` of all the table's
    columns if some were left out.
    """

    censored: Mapping[str, Censored] = field(default_factory=dict)
    gap_trees: Sequence[GapTree] = ()
    layout: Sequence[str] = ()


class Density:
    """A distribution over named columns: a `Model`, or a marginal or conditional of one.

    Tables are matched by column name and arrays by position. The density is with respect to
    counting measure along categories, counts and atoms, and length elsewhere.
    """

    def __init__(
        self, section: Section, codecs: Sequence[Codec], origin: Origin | None = None
    ) -> None:
        # For the library's own use: the same density in encoded values, and each column's encoding.
        self.section, self.codecs, self._origin = section, codecs, origin or Origin()

    def __repr__(self) -> str:
        fixed = {
            c.name: "(unseen)" if c.labels and y[0] < 0 else c.decode(y).tolist()[0]
            for c, y in zip(self.codecs, self.section.fixed.values, strict=True)
            if not np.isnan(y[0])
        }
        return f"<Density of {', '.join(self.columns)}{f' given {fixed}' if fixed else ''}>"

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The names of the columns, the `given` ones included."""
        return tuple(self.codecs[j].name for j in self.section.shown)

    @cached_property
    def given(self) -> tuple[str, ...]:
        """The columns of a conditional fit that still need a value."""
        return tuple(self.codecs[j].name for j in self.section.given)

    @property
    def kinds(self) -> dict[str, Kind]:
        """Each column's resolved kind, which can be passed again as ``columns=``."""
        axes, codes = self.section.distribution.axes, Categorical(open=True)
        shown = ((self.codecs[j], axes[j]) for j in self.section.shown)
        return {codec.name: codes if axis.has_codes else codec.kind for codec, axis in shown}

    def logpdf(self, rows: Any) -> Floats:
        """Return the log density of each row, with its missing cells integrated out.

        It is −inf outside declared bounds or for a label that cannot occur. A censored cell counts
        with the probability of its interval, if the rows have the column that says so. A dask table
        gives a lazy dask Array.
        """
        if sources.library_of(rows) == "dask":
            from anovaspline.data.distributed import map_rows

            return map_rows(self.logpdf, rows)
        parts = sources.split(self._matched(rows), BLOCK_ROWS)
        values = in_threads(lambda part: self.section.log_density(self._encoded(part)), parts)
        return np.concatenate(list(values))

    def pdf(self, rows: Any) -> Floats:
        """Return the density of each row."""
        return np.exp(self.logpdf(rows))

    def tail_probability(self, rows: Any, seed: int = 0) -> Floats:
        """Return the probability of so low a density, among rows with the same observed columns.

        Under the model it is uniform, so flagging values below α gives false alarms at the rate α.
        It does not depend on the columns' units. A value beyond a gap at the end of its fitted
        column is always unusual, which adds the small mass there to that rate.
        """
        _generator(seed)  # Refuse a bad seed, even if no draw turns out to be needed.
        return tail_probabilities(self.section, self.codecs, self.encode(rows), seed)

    def sample(
        self,
        n: int,
        seed: int | np.random.Generator | None = None,
        *,
        gaps: bool = False,
        rounded: bool = True,
    ) -> pd.DataFrame:
        """Return n independent draws, with the data's types.

        They are `rounded` as the data are: to the same grids and calendar, and within the same
        ends. With `gaps`, cells are empty as they were in the data, depending on the rest of the
        row.
        """
        self.require_joint("sample")
        if not isinstance(n, Integral) or n < 0:
            raise DataError(f"n={n!r} must be a whole number, zero or more.")
        if n * len(self.codecs) > MAX_SAMPLE_CELLS:
            raise TooLargeError(
                f"{n:,} rows are over {MAX_SAMPLE_CELLS:,} cells. Draw them in batches."
            )
        rng = _generator(seed)
        distribution, fixed = self.section.distribution, self.section.fixed
        if rounded:
            y = distribution.draw_recorded(self.codecs, fixed, int(n), rng)
        else:
            y = distribution.draw(fixed, int(n), rng)
        table = pd.DataFrame(
            {name: self.codecs[j].as_written(y[j], rounded) for name, j in self._index.items()}
        )
        if gaps:
            empty = draw_gaps(self._origin.gap_trees, y, rng)
            for name, j in self._index.items():
                if empty[j].any():
                    column = (
                        table[name].astype(object) if table[name].dtype == bool else table[name]
                    )
                    table[name] = column.where(~empty[j])
        return table

    def impute(
        self, rows: Any, seed: int | np.random.Generator | None = None, *, how: str = "draw"
    ) -> pd.DataFrame:
        """Return a copy of the rows, with each empty cell filled in from the rest of its row.

        With ``how="draw"`` it is a draw, so repeated calls give multiple imputations. With
        ``how="best"`` it is the conditional mean of a number, or the likeliest label.
        """
        if how not in ("draw", "best"):
            raise DataError(f"{how=} must be 'draw' or 'best'.")
        chunk, distribution = self._matched(rows), self.section.distribution
        known = self._encoded(chunk)
        empty, conditions = known.empty_cells, self._conditions(known)
        lacking = np.flatnonzero(empty[list(self.section.shown)].any(axis=0))
        if how == "draw":
            y = distribution.draw_recorded(
                self.codecs, conditions[lacking], 1, rng := _generator(seed)
            )
        else:  # Its chains' noise is slight, and the same each time unless there is a seed.
            y = best_values(
                distribution, self.codecs, conditions[lacking], rng := _generator(seed or 0)
            )
        table = rows.copy() if isinstance(rows, pd.DataFrame) else pd.DataFrame(chunk)
        for key in table.columns:
            if (j := self._index.get(str(key))) is not None and empty[j].any():
                codec, values = self.codecs[j], y[j, empty[j, lacking]]
                values = codec.rounded(values, rng) if how == "best" and codec.is_time else values
                table[key] = filled_in(table[key], empty[j], codec, values)
        return table

    def marginal(self, *names: Any) -> Density:
        """Return the density of some of the columns."""
        self.require_joint("marginal")
        flat = [name for group in names for name in as_names(group)]
        positions = tuple(dict.fromkeys(self.positions_of(flat)))
        if not positions:
            raise DataError(f"marginal needs at least one of the columns {list(self.columns)}.")
        return Density(replace(self.section, shown=positions), self.codecs, self._derived)

    def condition(self, values: Mapping[Any, Any]) -> Density:
        """Return the density of the other columns, given a value for each of some."""
        if not isinstance(values, Mapping | pd.Series):
            raise DataError(f"condition takes a dict from column to value, not {values!r}.")
        distribution, evidence = self.section.distribution, self.section.fixed.values.copy()
        fixed = self.positions_of(as_names(values.keys()))
        for j, (_, value) in zip(fixed, values.items(), strict=True):
            codec = self.codecs[j]
            evidence[j] = codec.encode_one(value)
            if np.isnan(evidence[j, 0]) or not distribution.possible(j, evidence[j])[0]:
                anything = "a value that the column can take"
                remedy = f"one of {codec.listed}" if codec.labels else anything
                raise DataError(
                    f"{codec.name} = {value!r} has no density, so it cannot be conditioned on. "
                    f"Use {remedy}."
                )
        if set(fixed) >= set(self.section.modelled):
            raise DataError("Conditioning on every modelled column leaves no density. Use logpdf.")
        shown = tuple(j for j in self.section.shown if j not in fixed)
        return Density(
            Section(distribution, shown, Observations(evidence)), self.codecs, self._derived
        )

    def cdf(self, rows: Any) -> Floats:
        """Return P(every column ≤ the row's value), with levels in their order."""
        limits, modelled = self._limits(rows), self.section.modelled
        if len(modelled) == 1:
            return self._mass(limits, upper=False)
        self._require_given(limits)
        return self.section.distribution.probability(limits.as_upper_ends(modelled))

    def sf(self, x: Any) -> Floats:
        """Return 1 − `cdf` for one column, accurate far into the tail."""
        self._only_column("sf")
        return self._mass(self._limits(x), upper=True)

    def ppf(self, q: Any) -> Any:
        """Return the quantiles of one column, as an array."""
        self.require_joint("ppf")
        codec = self.codecs[self._only_column("ppf")]
        return np.asarray(codec.decode(self.section.marginal.quantiles(_probabilities(q))[0]))

    def quantile(self, name: Any, q: Any, rows: Any) -> Any:
        """Return one column's quantiles given each row's other cells, of shape (rows, len(q))."""
        (j, known), levels = self._asked(name, rows), _probabilities(q)
        values = explanation.quantiles(self.section, j, known, levels)
        return np.asarray(self.codecs[j].decode(values.ravel())).reshape(values.shape)

    def predict(self, name: Any, rows: Any) -> pd.Series:
        """Return one column's best value in each row, given the row's other observed cells.

        That is the conditional mean of a number, or the likeliest label or code. The rows may lack
        the column itself, and any values that they have of it are ignored.
        """
        j, known = self._asked(name, rows)
        codec, rng = self.codecs[j], np.random.default_rng(0)
        if holds_labels(codec, self.section.distribution.axes[j]):
            values, p = explanation.level_probabilities(self.section, j, known)
            y = values[p.argmax(axis=1)]
        else:
            y = best_values(self.section.distribution, self.codecs, known, rng)[j]
        best = codec.decode(y) if codec.labels or codec.is_time else y
        return pd.Series(best, _index_of(rows, len(y)), name=codec.name)

    def probabilities(self, name: Any, rows: Any) -> pd.DataFrame:
        """Return the probability of each level of one column, given each row's other cells.

        The column must have labels, or only a few values.

        Examples
        --------
        >>> import anovaspline as asp
        >>> model = asp.fit(asp.penguins()[["species", "island"]])
        >>> model.probabilities("species", {"island": ["Torgersen"]}).idxmax(axis=1).tolist()
        ['Adelie']
        """
        j, known = self._asked(name, rows)
        codec, axis = self.codecs[j], self.section.distribution.axes[j]
        if not (codec.labels or explanation.has_few_values(axis)):
            raise DataError(
                f"Column {codec.name!r} has too many values for each to have a probability. Use "
                "predict or quantile, or declare it asp.Categorical()."
            )
        values, p = explanation.level_probabilities(self.section, j, known)
        levels = pd.Index(np.asarray(codec.decode(values)), name=codec.name)
        return pd.DataFrame(p, _index_of(rows, len(p)), levels)

    def explain(self, rows: Any) -> pd.DataFrame:
        """Return how unusual each cell is given the rest of its row, over rows × columns.

        For a number or an ordered level, that is twice the probability of its nearer tail. For any
        other label, code or periodic value, it is the chance of one that is no likelier. A cell
        that is empty, censored or given has NaN, unless it is impossible. A linked cell whose
        parent is empty is ranked among draws, and the row's other cells are judged without it.

        Examples
        --------
        >>> import anovaspline as asp
        >>> penguins = asp.penguins().drop(columns="year")
        >>> asp.fit(penguins).explain(penguins[:1].assign(body_mass_g=6000)).idxmin(axis=1).tolist()
        ['body_mass_g']
        """
        self._conditions(known := self.encode(rows))  # Refuse a given cell that cannot be used.
        p = explanation.cell_tails(self.section, self.codecs, known)[list(self.section.shown)]
        return pd.DataFrame(p.T, _index_of(rows, len(known)), self.columns)

    def mean(self) -> pd.Series:
        """Return the mean of each column that is not categorical."""
        numeric, mean, _ = self._moments
        return pd.Series({c.name: c.decode(m[None])[0] for c, m in zip(numeric, mean, strict=True)})

    def cov(self) -> pd.DataFrame:
        """Return the covariance of the columns that are not categorical. Times are in seconds."""
        numeric, _, covariance = self._moments
        names = [codec.name for codec in numeric]
        return pd.DataFrame(covariance, names, names, copy=True)

    def entropy(self) -> float:
        """Return −E log f, in nats."""
        self.require_joint("entropy")
        return self.section.distribution.entropy(self.section.fixed, self.section.shown)

    def mutual_information(self, a: Any, b: Any, given: Any = ()) -> float:
        """Return the information in nats that columns a and b share beyond the columns `given`."""
        self.require_joint("mutual_information")
        first, second, rest = (self.positions_of(as_names(names)) for names in (a, b, given))
        if len({*first, *second, *rest}) < len(first + second + rest):
            raise DataError(f"{a!r}, {b!r} and given={given!r} must name different columns.")
        # I(a; b | c) = D(a, b, c) + D(c) − D(a, c) − D(b, c), where D is a marginal's divergence
        # from the base measure. That measure is a product, so its share cancels.
        parts = (first + second + rest, rest, first + rest, second + rest)
        distribution, fixed = self.section.distribution, self.section.fixed
        freedoms = [distribution.freedom(fixed, part) for part in parts]
        if sum(freedoms[:2]) < sum(freedoms[2:]):  # Some number follows exactly from the others.
            return math.inf
        both, neither, one, other = (distribution.divergence(fixed, part) for part in parts)
        return max(both + neither - one - other, 0.0)

    @cached_property
    def _index(self) -> dict[str, int]:
        return dict(zip(self.columns, self.section.shown, strict=True))

    def positions_of(self, names: Iterable[str]) -> list[int]:
        # For the library's own use.
        names = list(names)
        check_names(names, self.columns, "The call")
        return [self._index[name] for name in names]

    def encode(self, rows: Any) -> Observations:
        # For the library's own use.
        return self._encoded(self._matched(rows))

    def _asked(self, name: Any, rows: Any) -> tuple[int, Observations]:
        """Return the position of a column to predict, and the rows without it."""
        (j,) = self.positions_of([str(name)])
        if j in self.section.given:
            raise DataError(f"{name!r} is given, not modelled, so it cannot be predicted.")
        known = self._encoded(self._matched(rows, optional=str(name))).without([j])
        return j, self._conditions(known)

    def _limits(self, rows: Any) -> Observations:
        """Encode the upper limits of a `cdf`, which are neither censored nor wrapped."""
        return self._encoded(match_columns(rows, self.columns, self._origin.layout), wrap=False)

    @property
    def _derived(self) -> Origin:
        return replace(self._origin, layout=())

    def _matched(self, rows: Any, optional: str | None = None) -> sources.Chunk:
        """Return the density's columns of some rows, and those that say how any are censored."""
        chunk = match_columns(rows, self.columns, self._origin.layout, optional)
        names = getattr(rows, "column_names", None) or getattr(
            getattr(rows, "dtype", None), "names", ()
        )
        present = set(
            map(str, names or getattr(rows, "columns", rows if isinstance(rows, Mapping) else ()))
        )
        partners = [
            how.partner
            for name, how in self._origin.censored.items()
            if name in chunk and how.partner in present
        ]
        return match_columns(rows, [*chunk, *partners]) if partners else chunk

    def _encoded(self, chunk: sources.Chunk, wrap: bool = True) -> Observations:
        shown = {j: self.codecs[j] for name, j in self._index.items() if name in chunk}
        columns = {
            j: c.encode(chunk[c.name], wrap or j in self.section.given) for j, c in shown.items()
        }
        y = self.section.rows(columns, sources.length(chunk)).values
        return Observations(y, with_intervals(y, shown, self._origin.censored, chunk))

    def _conditions(self, rows: Observations) -> Observations:
        """Return the rows with impossible cells emptied, if their given cells are usable."""
        rows = self.section.without_impossible(rows)
        self._require_given(rows)
        return rows

    def _mass(self, rows: Observations, upper: bool) -> Floats:
        """Return P(Y ≤ y), or P(Y > y) if `upper`, for the one modelled column Y of each row."""
        (j,) = self.section.modelled
        if not self.given:
            return self.section.marginal.mass(rows.values[j], upper)
        marginals = self.section.marginals(j, self._conditions(rows.without([j])))
        parts = (marginal.mass(rows.values[j, block], upper) for block, marginal in marginals)
        return np.concatenate([np.empty(0), *parts])

    @cached_property
    def _moments(self) -> tuple[Sequence[Codec], Floats, Floats]:
        self.require_joint("mean and cov")
        numeric = [j for j in self.section.shown if not self.codecs[j].labels]
        mean, covariance = self.section.distribution.moments(self.section.fixed, numeric)
        return [self.codecs[j] for j in numeric], mean, covariance

    def _only_column(self, what: str) -> int:
        if len(self.section.modelled) > 1:
            raise DataError(
                f"{what} is for one column. "
                f"Call marginal(name) first, with one of {list(self.columns)}."
            )
        return self.section.modelled[0]

    def require_joint(self, what: str) -> None:
        # For the library's own use.
        if self.given:
            raise DataError(
                f"{what} needs values for the given columns {list(self.given)}. "
                "Call condition first."
            )

    def _require_given(self, rows: Observations) -> None:
        for name in self.given if self.section.distribution.needs_given else ():
            if (empty := np.flatnonzero(np.isnan(rows.values[self._index[name]]))).size:
                raise DataError(
                    f"Row {empty[0]} has no usable value of the given column {name!r}, whose own "
                    "distribution is not modelled. Fill it in, or leave the row out."
                )


def _index_of(rows: Any, count: int) -> pd.Index:
    return rows.index if isinstance(rows, pd.DataFrame) else pd.RangeIndex(count)


def _probabilities(q: Any) -> Floats:
    levels = np.atleast_1d(np.asarray(q, dtype=float)).ravel()
    if (bad := levels[~((levels >= 0) & (levels <= 1))]).size:
        raise DataError(f"The probability {bad[0]} must be between 0 and 1.")
    return levels


def _generator(seed: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError) as error:
        raise DataError(f"seed={seed!r} must be a whole number, zero or more, or None.") from error
