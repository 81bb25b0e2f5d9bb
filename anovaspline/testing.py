"""Conformance checks for plugin authors. Each raises a `PluginError` that says what is wrong.

Examples
--------
>>> from anovaspline import BSpline
>>> check_basis(BSpline(degree=2))
"""

import dataclasses
import json
from typing import Any, TypeVar, get_args

import numpy as np

from anovaspline import registry
from anovaspline.arrays import Floats, gauss_legendre
from anovaspline.bases import Basis
from anovaspline.bases.basis import design_matrix
from anovaspline.columns.frames import starting_order
from anovaspline.columns.kinds import Continuous
from anovaspline.errors import AnovaSplineError, PluginError
from anovaspline.fitting import fit
from anovaspline.partitions import Breaks, Observed, Partition
from anovaspline.penalties import Candidates, Family, Penalty
from anovaspline.penalties.builtin import log_binomial

_Part = TypeVar("_Part")
_PARTITIONS = ([0, 1], [0, 0.5, 1], [0, 0.25, 0.5, 0.75, 1], [0, 0.1, 0.35, 0.5, 0.8, 1])


def _require(condition: Any, part: object, problem: str) -> None:
    if not condition:
        raise PluginError(f"{part!r}: {problem}")


def _instance(kind: type[_Part], part: Any) -> _Part:
    """The object to check, which must be one that a model can save and load."""
    cls = (
        registry.find(kind, part)
        if isinstance(part, str)
        else part
        if isinstance(part, type)
        else type(part)
    )
    _require(issubclass(cls, kind), cls, f"it must be a subclass of asp.{kind.__name__}.")
    missing = sorted(getattr(cls, "__abstractmethods__", ()))
    _require(not missing, cls, f"it must define {' and '.join(missing)}.")
    options = vars(cls).get("__dataclass_params__")
    _require(options and options.frozen, cls, "decorate it with @dataclass(frozen=True).")
    for field in dataclasses.fields(cls):
        has_default = (
            field.default is not dataclasses.MISSING
            or field.default_factory is not dataclasses.MISSING
        )
        _require(
            has_default,
            cls,
            f"give the field {field.name!r} a default, so that a name alone can build it.",
        )
    part = part if isinstance(part, cls) else cls()
    try:
        hash(part), json.dumps(dataclasses.asdict(part))
    except TypeError as error:
        raise PluginError(
            f"{part!r}: fields must be numbers, text, None or tuples of those ({error})."
        ) from error
    return part


def check_basis(basis: Any) -> None:
    """Check a basis, given as an object, a class or a registered name, and fit with it."""
    basis = _instance(Basis, basis)
    for points in _PARTITIONS:
        breaks = np.array(points, dtype=float)
        try:
            _check_on(basis, breaks)
        except PluginError as error:
            raise PluginError(f"With breaks {points}, {error}") from error
        except Exception as error:
            raise PluginError(f"With breaks {points}, {basis!r} raised {error!r}.") from error
    rows = np.random.default_rng(0).beta(2, 2, size=(500, 2))
    try:
        model = fit(
            rows, 2, columns=Continuous(0, 1), basis=basis, partition=Breaks(_PARTITIONS[1])
        )
    except AnovaSplineError as error:
        raise PluginError(f"{basis!r} could not fit a smooth density: {error}") from error
    nodes, weights = gauss_legendre(np.linspace(0, 1, 193), 2)
    mass = np.kron(weights, weights) @ model.pdf(
        np.stack(np.meshgrid(nodes, nodes), axis=-1).reshape(-1, 2)
    )
    _require(
        abs(mass - 1) < 2e-3,
        basis,
        f"a fit has mass {mass:.4f}. Override quadrature, so that it follows every jump.",
    )


def _check_on(basis: Basis, breaks: Floats) -> None:
    size = basis.size(breaks)
    _require(
        isinstance(size, int | np.integer) and size > 0,
        basis,
        f"size must be a positive int, not {size!r}.",
    )
    x = np.unique(np.r_[breaks, np.linspace(0, 1, 40 * size + 1)])
    first, values = basis.evaluate(breaks, x)
    _require(np.asarray(first).dtype.kind in "iu", basis, "evaluate must give `first` as integers.")
    B = design_matrix(basis, breaks, x)
    _require(
        np.isfinite(B).all(),
        basis,
        f"evaluate is not finite at x = {x[~np.isfinite(B).all(axis=1)][:3]}.",
    )
    for rows in (slice(0), slice(1), slice(None, None, -7)):
        same = np.allclose(design_matrix(basis, breaks, x[rows].copy()), B[rows])
        same &= np.shape(basis.evaluate(breaks, x[rows].copy())[1])[1] == np.shape(values)[1]
        _require(
            same, basis, "the values and the width at a point must not depend on the other points."
        )
    unused = np.flatnonzero(~B.any(axis=0))
    _require(
        not unused.size,
        basis,
        f"functions {unused.tolist()} are zero everywhere. Is size = {size} right?",
    )
    rank = np.linalg.matrix_rank(B / np.linalg.norm(B, axis=0), tol=1e-6)
    _require(
        rank == size,
        basis,
        f"its {size} functions span only {rank} dimensions. Drop the redundant ones.",
    )
    constant = np.linalg.lstsq(B, np.ones(len(x)))[0]
    _require(
        np.allclose(B @ constant, 1, atol=1e-8),
        basis,
        "its span must include the constant function. Add it.",
    )

    nodes, weights = basis.quadrature(breaks, starting_order(basis, breaks) + 1)
    ordered = (np.diff(nodes) >= 0).all() and nodes[0] >= 0 and nodes[-1] <= 1
    _require(
        ordered and (weights > 0).all(),
        basis,
        "quadrature needs increasing nodes in [0, 1] and positive weights.",
    )
    _require(
        np.isclose(weights.sum(), 1),
        basis,
        f"the quadrature weights sum to {weights.sum()}, not 1.",
    )
    resolved = np.linalg.matrix_rank(design_matrix(basis, breaks, nodes)) == size
    _require(
        resolved,
        basis,
        "the quadrature nodes cannot tell its functions apart. Override quadrature.",
    )
    for derivative in (1, 2, 3):
        D = np.asarray(basis.roughness(breaks, derivative))
        _require(
            D.ndim == 2 and D.shape[1] == size and np.isfinite(D).all(),
            basis,
            f"roughness must be a finite matrix with {size} columns, not one of shape {D.shape}.",
        )
        _require(
            np.abs(D @ constant).max(initial=0) < 1e-6 * np.abs(D).max(initial=0) + 1e-3,
            basis,
            "a constant must have no roughness.",
        )
        if derivative == 1:
            rank = np.linalg.matrix_rank(np.vstack([D, constant]))
            _require(
                rank == size,
                basis,
                "only constants may have no roughness of the first derivative. Override roughness.",
            )


def check_partition(partition: Any) -> None:
    """Check a partition, given as an object, a class or a registered name."""
    partition = _instance(Partition, partition)
    rng = np.random.default_rng(0)
    for values, most in (
        (rng.beta(2, 5, 500), 80),
        (rng.beta(2, 2, 300).round(1), 10),
        (np.array([0.2, 0.9]), 1),
    ):
        distinct, counts = np.unique(values, return_counts=True)
        column = Observed(distinct, counts.astype(float), -1.0, 3.0, most)
        family = [np.asarray(breaks, dtype=float) for breaks in partition.candidates(column)]
        _require(family, partition, f"it offers no candidate when max_pieces = {most}.")
        _require(
            len(family) == 1 or not partition.is_grid,
            partition,
            "a grid must be the only candidate.",
        )
        for breaks, again in zip(family, partition.candidates(column), strict=False):
            _require(
                breaks.ndim == 1,
                partition,
                "candidates must return a list of arrays, even if there is only one.",
            )
            _require(
                len(breaks) > 1 and (np.diff(breaks) > 0).all(),
                partition,
                f"the breaks {breaks} must increase strictly.",
            )
            spans = np.allclose(breaks[[0, -1]], [column.lower, column.upper])
            _require(
                spans,
                partition,
                f"the breaks {breaks} must run from column.lower = -1 to column.upper = 3.",
            )
            _require(
                np.array_equal(breaks, again),
                partition,
                "the same column must give the same breaks.",
            )
        _require(
            sorted(map(len, family)) == list(map(len, family)),
            partition,
            "list the coarsest candidate first.",
        )


def check_penalty(penalty: Any) -> None:
    """Check a penalty, given as an object, a class or a registered name."""
    penalty = _instance(Penalty, penalty)
    for family in get_args(Family):
        for n in (20, 10_000):
            dimension = np.arange(1.0 if family == "terms" else 0.0, 20)
            log_count = (
                log_binomial(99, dimension)
                if family == "irregular"
                else np.full(len(dimension), 2.0 * (family == "terms"))
            )
            loglik = dimension / 2 - n / 10 / (1 + dimension) ** 2
            prices = np.asarray(
                penalty(Candidates(family, n, loglik, dimension, dimension + 1, log_count, 100)),
                dtype=float,
            )
            where = f"for the family {family!r} with n = {n}"
            _require(
                prices.shape == dimension.shape,
                penalty,
                f"it must return one number for each candidate, not shape {prices.shape}.",
            )
            _require(
                not np.isnan(prices).any(),
                penalty,
                f"it is NaN {where}, at dimensions {dimension[np.isnan(prices)]}. "
                "Use inf to rule a model out.",
            )
            _require(
                (prices >= 0).all(),
                penalty,
                f"it is negative {where}, at dimensions {dimension[prices < 0]}.",
            )
            _require(
                np.isfinite(prices[0]), penalty, f"it rules out even the smallest model {where}."
            )
            _require(prices[5] >= prices[1], penalty, f"it must grow with the dimension {where}.")
