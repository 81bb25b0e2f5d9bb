"""Conformance checks for plugin authors. Each raises a `PluginError` that says what is wrong.

Examples
--------
>>> from anovaspline import BSpline
>>> check_basis(BSpline(degree=2))
"""

import dataclasses
import json
from functools import partial
from itertools import product
from typing import Any, get_args

import numpy as np

from anovaspline import registry
from anovaspline.arrays import Floats, gauss_legendre
from anovaspline.axes.eigenbasis import starting_order
from anovaspline.bases import Basis
from anovaspline.bases.basis import design_matrix
from anovaspline.data.kinds import Continuous
from anovaspline.errors import AnovaSplineError, PluginError
from anovaspline.fitting import fit
from anovaspline.partitions import Breaks, Observed, Partition
from anovaspline.penalties import Candidates, Family, Penalty
from anovaspline.penalties.builtin import log_binomial

_PARTITIONS = ([0, 1], [0, 0.5, 1], [0, 0.25, 0.5, 0.75, 1], [0, 0.1, 0.35, 0.5, 0.8, 1])

# The mass of a fit is checked by a rule of its own, whose cells end at every multiple of 1/192.
# That includes the halves, thirds and quarters at which a basis is likeliest to jump.
_MASS_CELLS = 192
_MASS_TOLERANCE = 2e-3


def _require(part: object, condition: Any, problem: str) -> None:
    if not condition:
        raise PluginError(f"{part!r}: {problem}")


def _instance[Part](kind: type[Part], part: Any) -> Part:
    """Return the object to check, after checking that a model could save and load it."""
    if isinstance(part, str):
        part = registry.find(kind, part)
    cls = part if isinstance(part, type) else type(part)
    require = partial(_require, cls)
    require(issubclass(cls, kind), f"it must be a subclass of asp.{kind.__name__}.")
    missing = sorted(getattr(cls, "__abstractmethods__", ()))
    require(not missing, f"it must define {' and '.join(missing)}.")
    options = vars(cls).get("__dataclass_params__")
    require(options and options.frozen, "decorate it with @dataclass(frozen=True).")
    for field in dataclasses.fields(cls):
        remedy = f"give the field {field.name!r} a default, so that a name alone can build it."
        defaults = (field.default, field.default_factory)
        require(any(default is not dataclasses.MISSING for default in defaults), remedy)
    part = part if isinstance(part, cls) else cls()
    try:
        hash(part), json.dumps(dataclasses.asdict(part))
    except TypeError as error:
        problem = f"fields must be numbers, text, None or tuples of those ({error})."
        raise PluginError(f"{part!r}: {problem}") from error
    return part


def check_basis(basis: Any) -> None:
    """Check a basis, given as an object, a class or a registered name, and fit with it."""
    basis = _instance(Basis, basis)
    for points in _PARTITIONS:
        breaks = np.array(points, dtype=float)
        try:
            constant = _check_functions(basis, breaks)
            _check_quadrature(basis, breaks)
            _check_roughness(basis, breaks, constant)
        except PluginError as error:
            raise PluginError(f"With breaks {points}, {error}") from error
        except Exception as error:
            raise PluginError(f"With breaks {points}, {basis!r} raised {error!r}.") from error
    rows = np.random.default_rng(0).beta(2, 2, size=(500, 2))
    halves = Breaks(_PARTITIONS[1])
    try:
        model = fit(rows, 2, columns=Continuous(0, 1), basis=basis, partition=halves)
    except AnovaSplineError as error:
        raise PluginError(f"{basis!r} could not fit a smooth density: {error}") from error
    nodes, masses = gauss_legendre(np.linspace(0, 1, _MASS_CELLS + 1), 2)
    grid = np.stack(np.meshgrid(nodes, nodes), axis=-1).reshape(-1, 2)
    mass = np.kron(masses, masses) @ model.pdf(grid)
    problem = f"a fit has mass {mass:.4f}. Override quadrature, so that it follows every jump."
    _require(basis, abs(mass - 1) < _MASS_TOLERANCE, problem)


def _check_functions(basis: Basis, breaks: Floats) -> Floats:
    """Check that the functions are independent and span 1, and return the coefficients of 1."""
    require, size = partial(_require, basis), basis.size(breaks)
    is_count = isinstance(size, int | np.integer) and size > 0
    require(is_count, f"size must be a positive int, not {size!r}.")
    x = np.unique(np.r_[breaks, np.linspace(0, 1, 40 * size + 1)])
    first, values = basis.evaluate(breaks, x)
    require(np.asarray(first).dtype.kind in "iu", "evaluate must give `first` as integers.")
    B = design_matrix(basis, breaks, x)
    finite = np.isfinite(B).all(axis=1)
    require(finite.all(), f"evaluate is not finite at x = {x[~finite][:3]}.")
    for rows in (slice(0), slice(1), slice(None, None, -7)):
        same = np.allclose(design_matrix(basis, breaks, x[rows].copy()), B[rows])
        same &= np.shape(basis.evaluate(breaks, x[rows].copy())[1])[1] == np.shape(values)[1]
        require(same, "the values and the width at a point must not depend on the other points.")
    unused = np.flatnonzero(~B.any(axis=0)).tolist()
    require(not unused, f"functions {unused} are zero everywhere. Is size = {size} right?")
    rank = np.linalg.matrix_rank(B / np.linalg.norm(B, axis=0), tol=1e-6)
    problem = f"its {size} functions span only {rank} dimensions. Drop the redundant ones."
    require(rank == size, problem)
    constant = np.linalg.lstsq(B, np.ones(len(x)))[0]
    has_constant = np.allclose(B @ constant, 1, atol=1e-8)
    require(has_constant, "its span must include the constant function. Add it.")
    return constant


def _check_quadrature(basis: Basis, breaks: Floats) -> None:
    """Check that the quadrature rule is a probability on [0, 1] that resolves the functions."""
    require = partial(_require, basis)
    nodes, masses = basis.quadrature(breaks, starting_order(basis, breaks) + 1)
    ordered = (np.diff(nodes) >= 0).all() and nodes[0] >= 0 and nodes[-1] <= 1
    problem = "quadrature needs increasing nodes in [0, 1] and positive weights."
    require(ordered and (masses > 0).all(), problem)
    require(np.isclose(masses.sum(), 1), f"the quadrature weights sum to {masses.sum()}, not 1.")
    resolved = np.linalg.matrix_rank(design_matrix(basis, breaks, nodes)) == basis.size(breaks)
    require(resolved, "the quadrature nodes cannot tell its functions apart. Override quadrature.")


def _check_roughness(basis: Basis, breaks: Floats, constant: Floats) -> None:
    """Check that each roughness matrix D annihilates constants, and the first nothing else."""
    require, size = partial(_require, basis), len(constant)
    for derivative in (1, 2, 3):
        D = np.asarray(basis.roughness(breaks, derivative))
        require(
            D.ndim == 2 and D.shape[1] == size and np.isfinite(D).all(),
            f"roughness must be a finite matrix with {size} columns, not one of shape {D.shape}.",
        )
        rounding = 1e-6 * np.abs(D).max(initial=0) + 1e-3
        require((np.abs(D @ constant) < rounding).all(), "a constant must have no roughness.")
        if derivative == 1:
            require(
                np.linalg.matrix_rank(np.vstack([D, constant])) == size,
                "only constants may have no roughness of the first derivative. Override roughness.",
            )


def check_partition(partition: Any) -> None:
    """Check a partition, given as an object, a class or a registered name."""
    partition = _instance(Partition, partition)
    require, rng = partial(_require, partition), np.random.default_rng(0)
    skewed, rounded = rng.beta(2, 5, 500), rng.beta(2, 2, 300).round(1)
    for values, max_pieces in ((skewed, 80), (rounded, 10), (np.array([0.2, 0.9]), 1)):
        distinct, counts = np.unique(values, return_counts=True)
        column = Observed(distinct, counts.astype(float), -1.0, 3.0, max_pieces)
        family = [np.asarray(breaks, dtype=float) for breaks in partition.candidates(column)]
        require(family, f"it offers no candidate when max_pieces = {max_pieces}.")
        require(len(family) == 1 or not partition.is_grid, "a grid must be the only candidate.")
        for breaks, again in zip(family, partition.candidates(column), strict=False):
            problem = "candidates must return a list of arrays, even if there is only one."
            require(breaks.ndim == 1, problem)
            increasing = len(breaks) > 1 and (np.diff(breaks) > 0).all()
            require(increasing, f"the breaks {breaks} must increase strictly.")
            problem = f"the breaks {breaks} must run from column.lower = -1 to column.upper = 3."
            require(np.allclose(breaks[[0, -1]], [column.lower, column.upper]), problem)
            require(np.array_equal(breaks, again), "the same column must give the same breaks.")
        counts_of_breaks = [len(breaks) for breaks in family]
        require(counts_of_breaks == sorted(counts_of_breaks), "list the coarsest candidate first.")


def check_penalty(penalty: Any) -> None:
    """Check a penalty, given as an object, a class or a registered name."""
    penalty = _instance(Penalty, penalty)
    require = partial(_require, penalty)
    for family, n in product(get_args(Family.__value__), (20, 10_000)):
        dimension = np.arange(1.0 if family == "terms" else 0.0, 20)
        log_count = np.full(len(dimension), 2.0 if family == "terms" else 0.0)
        if family == "irregular":
            log_count = log_binomial(99, dimension)
        # Each dimension gains ½ by chance, and the bias falls with the square of the dimension.
        loglik = dimension / 2 - n / 10 / (1 + dimension) ** 2
        candidates = Candidates(family, n, loglik, dimension, dimension + 1, log_count, 100)
        prices = np.asarray(penalty(candidates), dtype=float)
        problem = f"it must return one number for each candidate, not shape {prices.shape}."
        require(prices.shape == dimension.shape, problem)
        where = f"for the family {family!r} with n = {n}"
        undefined, negative = dimension[np.isnan(prices)], dimension[prices < 0]
        problem = f"it is NaN {where}, at dimensions {undefined}. Use inf to rule a model out."
        require(not undefined.size, problem)
        require(not negative.size, f"it is negative {where}, at dimensions {negative}.")
        require(np.isfinite(prices[0]), f"it rules out even the smallest model {where}.")
        require(prices[5] >= prices[1], f"it must grow with the dimension {where}.")
