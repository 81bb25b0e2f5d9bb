"""The public face of a distribution, in the data's own names and units."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from anovaspline.arrays import Floats
from anovaspline.columns import tables
from anovaspline.columns.encoding import Codec
from anovaspline.columns.kinds import Kind
from anovaspline.errors import DataError, TooLargeError
from anovaspline.model import functionals
from anovaspline.model.anomaly import comparable, rank_among, rank_on_cells
from anovaspline.model.law import Law, patterns, subtract
from anovaspline.model.profile import Profile, cells_for
from anovaspline.model.reading import match_columns
from anovaspline.model.sampling import draw
from anovaspline.space.design import BLOCK_ROWS, blocks
from anovaspline.terms import as_names, check_names
from anovaspline.threads import in_threads

MAX_SAMPLE_CELLS = 1 << 29
_REFERENCE_DRAWS = {"complete": 50_000, "incomplete": 4000, "for each row": 1000}


@dataclass(frozen=True, eq=False, repr=False)
class Density:
    """A distribution over named columns: a `Model`, or a marginal or conditional of one.

    Tables are matched by column name and arrays by position. The density is with respect to
    counting measure along categories, counts and atoms, and length elsewhere.
    """

    _law: Law
    _codecs: tuple[Codec, ...]
    _positions: tuple[int, ...]  # The law's columns that this density shows.
    _evidence: Floats  # One row, with the values that were conditioned on and NaN elsewhere.

    def __repr__(self) -> str:
        fixed = {
            c.name: c.decode(y).tolist()[0]
            for c, y in zip(self._codecs, self._evidence, strict=True)
            if not np.isnan(y[0])
        }
        return f"<Density of {', '.join(self.columns)}{f' given {fixed}' if fixed else ''}>"

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The names of the columns, the `given` ones included."""
        return tuple(self._codecs[j].name for j in self._positions)

    @cached_property
    def given(self) -> tuple[str, ...]:
        """The columns of a conditional fit that still need a value."""
        return tuple(self._codecs[j].name for j in self._positions if j in self._law.given)

    @property
    def kinds(self) -> dict[str, Kind]:
        """Each column's resolved kind, which can be passed again as ``columns=``."""
        return {self._codecs[j].name: self._codecs[j].kind for j in self._positions}

    def logpdf(self, rows: Any) -> Floats:
        """The log density of each row, with its missing cells integrated out.

        It is −inf outside declared bounds or for an unseen category, and NaN only if a `given`
        cell is missing. A dask table gives a lazy dask Array.
        """
        if tables.library_of(rows) == "dask":
            from anovaspline.columns.distributed import map_rows

            return map_rows(self.logpdf, rows)
        parts = tables.split(match_columns(rows, self.columns), BLOCK_ROWS)
        values = in_threads(lambda part: self._logpdf(self._encode(part)), parts)
        return np.concatenate(list(values))

    def pdf(self, rows: Any) -> Floats:
        """The density of each row."""
        return np.exp(self.logpdf(rows))

    def tail_probability(self, rows: Any, seed: int = 0) -> Floats:
        """The probability of so low a density, among rows with the same observed columns.

        Under the model it is uniform, so flagging values below α gives false alarms at the rate α.
        It does not depend on the columns' units.
        """
        y = self._rows(rows)
        scores, shares = comparable(self._law, y, self._logpdf(y)), np.empty(y.shape[1])
        for missing, group in patterns(y):
            if not self.given:
                shares[group] = rank_among(scores[group], self._reference(tuple(missing), seed))
                continue
            shares[group] = np.where(scores[group] == -np.inf, 0, np.nan)
            group = group[np.isfinite(scores[group])]
            for part in (group[block] for block in blocks(len(group), 512)):
                shares[part] = self._rank_given_rows(y[:, part], scores[part], missing, seed)
        return shares

    def sample(self, n: int, seed: int | np.random.Generator | None = None) -> pd.DataFrame:
        """n independent draws, with the data's types."""
        self._require_joint("sample")
        if not isinstance(n, Integral) or n < 0:
            raise DataError(f"n={n!r} must be a whole number, zero or more.")
        if n * len(self._codecs) > MAX_SAMPLE_CELLS:
            raise TooLargeError(
                f"{n:,} rows are over {MAX_SAMPLE_CELLS:,} cells. Draw them in batches."
            )
        y = draw(self._law, self._evidence, int(n), _generator(seed))
        return pd.DataFrame(
            {self._codecs[j].name: self._codecs[j].decode_draws(y[j]) for j in self._positions}
        )

    def impute(self, rows: Any, seed: int | np.random.Generator | None = None) -> pd.DataFrame:
        """A copy of the rows with each missing cell drawn from its conditional distribution."""
        chunk = match_columns(rows, self.columns)
        y = self._encode(chunk)
        self._require_given(y)
        drawn = draw(self._law, self._possible(y), 1, _generator(seed))
        frame = rows.copy() if isinstance(rows, pd.DataFrame) else pd.DataFrame(chunk)
        for key in frame.columns:
            j = self._index.get(str(key))
            if j is not None and (empty := np.isnan(y[j])).any():
                filled = pd.Series(self._codecs[j].decode_draws(drawn[j]), frame.index)
                column = frame[key]
                if isinstance(column.dtype, pd.CategoricalDtype):
                    filled = filled.astype(object)
                    column = column.cat.add_categories(
                        pd.Index(filled.dropna().unique()).difference(column.cat.categories)
                    )
                elif pd.api.types.is_integer_dtype(column) and filled.dtype.kind == "f":
                    column = column.astype("Float64")
                frame[key] = filled if empty.all() else column.mask(empty, filled).infer_objects()
        return frame

    def marginal(self, *names: Any) -> "Density":
        """The density of some of the columns."""
        self._require_joint("marginal")
        positions = tuple(
            dict.fromkeys(self._find(name for group in names for name in as_names(group)))
        )
        if not positions:
            raise DataError(f"marginal needs at least one of the columns {list(self.columns)}.")
        return Density(self._law, self._codecs, positions, self._evidence)

    def condition(self, values: Mapping[Any, Any]) -> "Density":
        """The density of the other columns, given a value for each of some."""
        if not isinstance(values, Mapping | pd.Series):
            raise DataError(f"condition takes a dict from column to value, not {values!r}.")
        evidence, fixed = self._evidence.copy(), self._find(as_names(values.keys()))
        for j, value in zip(fixed, (value for _, value in values.items()), strict=True):
            codec = self._codecs[j]
            evidence[j] = codec.encode_one(value)
            if np.isnan(evidence[j, 0]) or not self._law.possible(j, evidence[j])[0]:
                remedy = (
                    f"Use one of {codec.labels}"
                    if codec.labels
                    else "Use a value that the column can take"
                )
                raise DataError(
                    f"{codec.name} = {value!r} has no density, so it cannot be conditioned on. "
                    f"{remedy}."
                )
        if set(fixed) >= set(self._modelled):
            raise DataError("Conditioning on every modelled column leaves no density. Use logpdf.")
        return Density(
            self._law, self._codecs, tuple(j for j in self._positions if j not in fixed), evidence
        )

    def cdf(self, rows: Any) -> Floats:
        """The probability that every column is at most the row's value, with levels in order."""
        y = self._limits(rows)
        if len(self._modelled) == 1:
            return self._mass(y, upper=False)
        self._require_given(y)
        return functionals.joint_cdf(self._law, self._law.hide(y, self._modelled), y)

    def sf(self, x: Any) -> Floats:
        """1 − `cdf` for one column, accurate far into the tail."""
        self._only_column("sf")
        return self._mass(self._limits(x), upper=True)

    def ppf(self, q: Any) -> Any:
        """The quantiles of one column, as an array."""
        self._require_joint("ppf")
        codec = self._codecs[self._only_column("ppf")]
        return np.asarray(codec.decode(self._profile.quantiles(_probabilities(q))[0]))

    def quantile(self, name: Any, q: Any, rows: Any) -> Any:
        """Quantiles of one column given each row's other columns, of shape (rows, len(q))."""
        (j,), levels = self._find([str(name)]), _probabilities(q)
        if j in self._law.given:
            raise DataError(f"{name!r} is given, not modelled, so it has no quantiles.")
        y = self._encode(match_columns(rows, self.columns, optional=str(name)))
        self._require_given(y)
        y, cells = self._possible(self._law.hide(y, [j])), cells_for(self._law, j, 2)
        parts = [
            Profile.of(self._law, j, y[:, part], cells).quantiles(levels)
            for part in blocks(y.shape[1], 512)
        ]
        values = np.vstack([np.empty((0, len(levels))), *parts])
        return np.asarray(self._codecs[j].decode(values.ravel())).reshape(values.shape)

    def mean(self) -> pd.Series:
        """The mean of each column that is not categorical."""
        numeric, mean, _ = self._moments
        return pd.Series({c.name: c.decode(m[None])[0] for c, m in zip(numeric, mean, strict=True)})

    def cov(self) -> pd.DataFrame:
        """The covariance of the columns that are not categorical. Times are in seconds."""
        numeric, _, covariance = self._moments
        names = [codec.name for codec in numeric]
        return pd.DataFrame(covariance, names, names, copy=True)

    def entropy(self) -> float:
        """−E log f, in nats."""
        self._require_joint("entropy")
        return functionals.entropy(self._law, self._evidence, self._positions)

    def mutual_information(self, a: Any, b: Any, given: Any = ()) -> float:
        """The information in nats that columns a and b share beyond the columns `given`."""
        self._require_joint("mutual_information")
        first, second, rest = (self._find(as_names(names)) for names in (a, b, given))
        if len({*first, *second, *rest}) < len(first + second + rest):
            raise DataError(f"{a!r}, {b!r} and given={given!r} must name different columns.")
        parts = (first + second + rest, rest, first + rest, second + rest)
        both, neither, one, other = (
            functionals.divergence(self._law, self._evidence, part) for part in parts
        )
        return max(both + neither - one - other, 0.0)

    @cached_property
    def _index(self) -> dict[str, int]:
        return dict(zip(self.columns, self._positions, strict=True))

    @cached_property
    def _modelled(self) -> list[int]:
        return [j for j in self._positions if j in self._law.sizes]

    def _find(self, names: Any) -> list[int]:
        check_names(names := list(names), self.columns, "The call")
        return [self._index[name] for name in names]

    def _encode(self, chunk: tables.Chunk) -> Floats:
        y = (
            np.repeat(self._evidence, tables.length(chunk), axis=1)
            if len(chunk) < len(self._codecs)
            else np.empty((len(chunk), tables.length(chunk)))
        )
        for name, values in chunk.items():
            y[self._index[name]] = self._codecs[self._index[name]].encode(values)
        return y

    def _rows(self, rows: Any) -> Floats:
        return self._encode(match_columns(rows, self.columns))

    def _limits(self, rows: Any) -> Floats:
        """Like `_rows`, but the end of a period stays the end."""
        chunk = match_columns(rows, self.columns)
        y = self._encode(chunk)
        for j in self._modelled:
            y[j] = self._codecs[j].encode(chunk[self._codecs[j].name], wrap=False)
        return y

    def _possible(self, y: Floats) -> Floats:
        """The rows with values of no density, such as unseen labels, treated as missing."""
        y = y.copy()
        for j in self._positions:
            observed = np.flatnonzero(~np.isnan(y[j]))
            y[j, observed[~self._law.possible(j, y[j, observed])]] = np.nan
        self._require_given(y)
        return y

    @cached_property
    def _log_normalizer(self) -> float:
        return float(self._law.log_integral(self._evidence)[0])

    def _logpdf(self, y: Floats) -> Floats:
        values = self._law.log_integral(y)
        if not self.given:
            return values - self._log_normalizer
        return subtract(values, self._law.log_integral(self._law.hide(y, self._modelled)))

    @cached_property
    def _references(self) -> dict[Any, Floats]:
        return {}

    def _reference(self, missing: tuple[int, ...], seed: int) -> Floats:
        """The sorted log densities of draws with these columns missing."""
        if (missing, seed) not in self._references:
            if (None, seed) not in self._references:
                count = _REFERENCE_DRAWS["complete"]
                self._references[None, seed] = draw(
                    self._law, self._evidence, count, _generator(seed)
                )
            drawn = self._references[None, seed][
                :, : _REFERENCE_DRAWS["incomplete" if missing else "complete"]
            ]
            drawn = self._law.hide(drawn, missing)
            scores = comparable(self._law, drawn, self._logpdf(drawn))
            self._references[missing, seed] = np.sort(scores)[None]
        return self._references[missing, seed]

    def _rank_given_rows(self, y: Floats, scores: Floats, missing: list[int], seed: int) -> Floats:
        """Tail probabilities of a conditional fit, where each row has a distribution of its own."""
        law, observed = self._law, [j for j in self._modelled if j not in missing]
        if len(observed) == 1 == len(self._modelled):
            return rank_on_cells(
                Profile.of(law, observed[0], y, cells_for(law, observed[0], 2)), scores
            )
        count = _REFERENCE_DRAWS["for each row"]
        drawn = law.hide(draw(law, law.hide(y, self._modelled), count, _generator(seed)), missing)
        own, reference = (comparable(law, rows, law.log_integral(rows)) for rows in (y, drawn))
        return rank_among(own, np.sort(reference.reshape(-1, count)))

    @cached_property
    def _profile(self) -> Profile:
        return Profile.of(self._law, self._modelled[0], self._evidence)

    def _mass(self, y: Floats, upper: bool) -> Floats:
        j = self._modelled[0]
        if not self.given:
            return self._profile.mass(y[j], upper)
        cells, rest = cells_for(self._law, j, 2), self._possible(self._law.hide(y, [j]))
        parts = [
            Profile.of(self._law, j, rest[:, part], cells).mass(y[j, part], upper)
            for part in blocks(y.shape[1], 512)
        ]
        return np.concatenate([np.empty(0), *parts])

    @cached_property
    def _moments(self) -> tuple[Sequence[Codec], Floats, Floats]:
        self._require_joint("mean and cov")
        numeric = [j for j in self._positions if not self._codecs[j].labels]
        return [self._codecs[j] for j in numeric], *functionals.moments(
            self._law, self._evidence, numeric
        )

    def _only_column(self, what: str) -> int:
        if len(self._modelled) > 1:
            raise DataError(
                f"{what} is for one column. "
                f"Call marginal(name) first, with one of {list(self.columns)}."
            )
        return self._modelled[0]

    def _require_joint(self, what: str) -> None:
        if self.given:
            raise DataError(
                f"{what} needs values for the given columns {list(self.given)}. "
                "Call condition first."
            )

    def _require_given(self, y: Floats) -> None:
        for name in self.given:
            if (empty := np.flatnonzero(np.isnan(y[self._index[name]]))).size:
                raise DataError(
                    f"Row {empty[0]} has no usable value of the given column {name!r}, whose own "
                    "distribution is not modelled. Fill it in, or leave the row out."
                )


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
