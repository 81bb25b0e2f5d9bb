"""File format 2: a model as a tree of dicts, lists, JSON values and arrays.

The keys here are the format, and `docs/file-format.md` explains each. No class or field name of
the library appears in a file, so those can change freely. Only a basis or a partition is saved by
its public arguments. A change to the keys needs a new format version, and a reader that turns the
old tree into the new.
"""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from anovaspline import registry
from anovaspline.anova.coverage import Coverage, Histogram
from anovaspline.anova.decomposition import Decomposition
from anovaspline.anova.importance import Importances
from anovaspline.anova.record import Analysis, Diagnostics, Margin, Record
from anovaspline.anova.wald import Wald
from anovaspline.axes.axis import Axis
from anovaspline.axes.eigenbasis import Eigenbasis
from anovaspline.axes.making.margins import Uncertainty
from anovaspline.axes.measures import Lattice, Smooth, Tail
from anovaspline.axes.nominal import CodeAxis, GroupingAxis, GroupingCodeAxis, NominalAxis
from anovaspline.axes.ordinal import FewValuedAxis, OrdinalAxis
from anovaspline.axes.scales import Coordinate, Scale
from anovaspline.axes.spline import LatticeAxis, SplineAxis, StatedAxis, StatedLatticeAxis
from anovaspline.bases import Basis
from anovaspline.data.calendar import Calendar
from anovaspline.data.censoring import Censored
from anovaspline.data.encoding import Codec
from anovaspline.data.kinds import Categorical, Continuous, Discrete, Periodic
from anovaspline.data.precision import Precision, Repeats
from anovaspline.deferred import Deferred, done
from anovaspline.distribution.gaps import GapTree
from anovaspline.distribution.logspline import LogSpline
from anovaspline.errors import PluginError
from anovaspline.links.formula import Factor, Formula
from anovaspline.links.link import Lookup, Relation, Rule
from anovaspline.links.system import Links
from anovaspline.links.trend import Trend
from anovaspline.partitions import Partition
from anovaspline.solve.estimate import Estimate
from anovaspline.space.design import Subset
from anovaspline.space.space import Space

type Tree = dict[str, Any]
_MEASURES = ("empirical", "fitted")

# Each type of node: its class, and its keys. "key=field" names a field that differs from the key.
_AXIS = "atoms atom_masses eigenbases=saved"
_SPLINES = f"{_AXIS} base_measure=measure coordinate basis breaks adaptive periodic"
_LABELS = "pool unseen unseen_labels"
_TAILS = "left_tail=left right_tail=right"
_RULE = "column gain left margin chance"
_NODES: dict[str, tuple[type, str]] = {
    "encoding": (Codec, "name kind storage time_zone=timezone dtype form categories precision"),
    "precision": (
        Precision,
        "units shares magnitudes origin lower upper atoms known calendar repeats",
    ),
    "repeats": (Repeats, "values cuts"),
    "calendar": (Calendar, "day months weekdays hours"),
    "continuous": (Continuous, "lower upper basis partition transform atoms"),
    "categorical": (Categorical, "levels other missing_level ordered open"),
    "discrete": (Discrete, "lower upper"),
    "periodic": (Periodic, "period start"),
    "nominal axis": (NominalAxis, f"{_AXIS} {_LABELS}"),
    "grouping axis": (GroupingAxis, f"atoms atom_masses {_LABELS}"),
    "code axis": (CodeAxis, f"{_AXIS} unseen elsewhere"),
    "grouping code axis": (GroupingCodeAxis, "atoms atom_masses unseen elsewhere"),
    "ordinal axis": (OrdinalAxis, f"{_AXIS} {_LABELS} places"),
    "few-valued axis": (FewValuedAxis, f"{_AXIS} places unseen elsewhere"),
    "spline axis": (SplineAxis, _SPLINES),
    "stated axis": (StatedAxis, _SPLINES),
    "lattice axis": (LatticeAxis, _SPLINES),
    "stated lattice axis": (StatedLatticeAxis, _SPLINES),
    "eigenbasis": (Eigenbasis, "coefficients eigenvalues=roughness"),
    "log-polynomial": (Smooth, f"{_TAILS} lower upper scale power knots=breaks polynomials"),
    "lattice": (Lattice, f"{_TAILS} edges masses"),
    "pareto": (Tail, "mass width index"),
    "coordinate": (Coordinate, "scale lower upper"),
    "scale": (Scale, "centre unit asinh=bent"),
    "margin": (Margin, "note mean_log_base uncertainty"),
    "uncertainty": (Uncertainty, "edf=dimension points variances"),
    "histogram": (Histogram, "edges shares atom_shares"),
    "censored": (Censored, "observed side upper"),
    "gap tree": (GapTree, "column rates splits cuts sides"),
    "links": (Links, "links encodings=codecs axes hidden"),
    "relation": (Relation, f"{_RULE} formula unit whole error slack exported bounds"),
    "lookup": (Lookup, f"{_RULE} parent keys values shares"),
    "trend": (Trend, "column gain left formula log_spread widest ranges logged whole decimals"),
    "formula": (Formula, "constant coefficients products"),
    "factor": (Factor, "column power shift floor absolute keys values"),
    "wald": (Wald, "statistic df divergence"),
    "diagnostics": (
        Diagnostics,
        "converged iterations identifiable normalizer_error method dropped_rows notes shortfall",
    ),
}
_TYPES = {cls: name for name, (cls, _) in _NODES.items()}
_PLUGINS: dict[str, type] = {"basis": Basis, "partition": Partition}


def _fields(node: str) -> dict[str, str]:
    return {key.split("=")[0]: key.split("=")[-1] for key in _NODES[node][1].split()}


def _written(value: Any) -> Any:
    """Return a value with each of the library's objects in it replaced by its node."""
    if isinstance(value, Axis):
        value = dataclasses.replace(value, saved=(value.eigenbasis(1), value.eigenbasis(2)))
    if isinstance(value, Basis | Partition):
        interface, name = registry.name_of(value)
        fields = (f.name for f in dataclasses.fields(value) if f.init)  # type: ignore[arg-type]
        parameters = {key: _written(getattr(value, key)) for key in fields}
        return {"type": interface.lower(), "name": name, "parameters": parameters}
    if dataclasses.is_dataclass(value):
        if not (node := next((_TYPES[c] for c in type(value).__mro__ if c in _TYPES), None)):
            raise TypeError(f"The file format has no node for {type(value).__name__}.")
        return {"type": node} | {
            key: _written(getattr(value, f)) for key, f in _fields(node).items()
        }
    return [*map(_written, value)] if isinstance(value, list | tuple) else value


def _read(tree: Any) -> Any:
    """Invert `_written`. Only the classes of `_NODES` and registered plugins are ever built."""
    if isinstance(tree, list):
        return tuple(map(_read, tree))
    if not isinstance(tree, dict):
        return tree
    if (node := tree["type"]) in _PLUGINS:
        parameters = {key: _read(value) for key, value in tree["parameters"].items()}
        return registry.find(_PLUGINS[node], tree["name"])(**parameters)
    return _NODES[node][0](**{field: _read(tree[key]) for key, field in _fields(node).items()})


def to_tree(record: Record) -> Tree:
    """Describe a model."""
    estimate, coverage = record.estimate, record.coverage
    return {
        "columns": [
            {
                "encoding": _written(record.codecs[j]),
                "axis": _written(axis),
                "rule_size": estimate.sizes.get(j),
                "margin": _written(record.margins[j]),
                "range": coverage.ranges[j],
                "fences": coverage.fences[j],
                "histogram": _written(coverage.histograms[j]),
            }
            for j, axis in enumerate(estimate.space.axes)
        ],
        "terms": [_term(record, s) for s in record.terms],
        "log_normalizer": record.log_normalizer,
        "constants": {
            measure: record.analysis().decompositions[measure].constant for measure in _MEASURES
        },
        "rows": record.n_rows,
        "effective_rows": record.n,
        "copies": record.copies,
        "loglik": record.loglik,
        "kernel_pieces": coverage.pieces,
        "has_importances": record.analysis().importances is not None,
        "selection": record.selection.to_dict("list"),
        "diagnostics": _written(record.diagnostics),
        "left_out": record.diagnostics.left_out,
        "censored": {name: _written(how) for name, how in record.censored.items()},
        "links": _written(record.links),
        "gap_trees": _written(record.gap_trees),
        "covariates": _covariates(record.covariates()) if record.covariates else None,
        "weighting": list(record.weighting),
        "layout": list(record.layout),
    }


def _term(record: Record, s: Subset) -> Tree:
    estimate, space = record.estimate, record.estimate.space
    importances = record.analysis().importances or Importances({})
    term = {
        "columns": list(s),
        "edf": record.dimensions[s],
        "std": record.analysis().spreads.get(s),
        "searched": s in record.chosen,
        "test": _written(record.analysis().tests.get(s)),
        "importance": importances.values.get(s),
        "unsettled": s in importances.unsettled,
        "kernel_counts": record.coverage.counts[s],
    }
    if s not in space.ranks:
        return term
    return term | {
        "coefficients": space.block(estimate.θ, s),
        "proposal": space.block(estimate.proposal, s),
        "expectations": space.block(record.mean, s),
        "smoothing": estimate.smoothing[s],
        "shrinkage": estimate.shrinkage.get(s),
        "scales": _written(estimate.scales.get(s)),
        "components": {
            measure: {
                "coefficients": space.block(parts.η, s),
                "projection": parts.projections.get(s),
                "projected": parts.handed[s],
                "covariance": parts.covariances[s],
            }
            for measure, parts in record.analysis().decompositions.items()
        },
    }


def _covariates(joint: LogSpline) -> Tree:
    space, θ = joint.integrand.space, joint.integrand.θ
    return {
        "terms": [{"columns": list(s), "coefficients": space.block(θ, s)} for s in space.ranks],
        "rule_sizes": list(joint.integrand.sizes.values()),
        "log_normalizer": joint.integrand.log_normalizer,
    }


def _read_covariates(tree: Tree, axes: tuple[Axis, ...]) -> Deferred[LogSpline]:
    blocks = {tuple(term["columns"]): term["coefficients"] for term in tree["terms"]}
    space = Space(axes, {}).with_ranks({s: θ.shape for s, θ in blocks.items()})
    θ = np.concatenate([np.empty(0), *(blocks[s].ravel() for s in space.ranks)])
    estimate = Estimate(space, θ, 0 * θ, {}, dict(enumerate(tree["rule_sizes"])))
    return done(LogSpline.of(estimate, tree["log_normalizer"]))


def from_tree(tree: Tree) -> Record:
    """Build the model that a tree describes."""
    columns, terms = tree["columns"], {tuple(term["columns"]): term for term in tree["terms"]}

    def of_columns(key: str) -> tuple[Any, ...]:
        return tuple(_read(column[key]) for column in columns)

    def of_terms(key: str) -> dict[Subset, Any]:
        return {s: term[key] for s, term in terms.items() if term.get(key) is not None}

    axes = tuple(map(_checked, of_columns("axis")))
    space = Space(axes, {}).with_ranks({s: θ.shape for s, θ in of_terms("coefficients").items()})

    def vector(blocks: dict[Subset, Any]) -> Any:
        parts = (blocks[s].reshape(ranks).ravel() for s, ranks in space.ranks.items())
        return np.concatenate([np.empty(0), *parts])

    def decomposition(measure: str) -> Decomposition:
        η, A, handed, V = (
            {
                s: parts[measure][key]
                for s, parts in of_terms("components").items()
                if parts[measure][key] is not None
            }
            for key in ("coefficients", "projection", "projected", "covariance")
        )
        return Decomposition(A, tree["constants"][measure], vector(η), handed, V)

    diagnostics = dataclasses.replace(_read(tree["diagnostics"]), left_out=tree["left_out"])
    given = tuple(
        axis for axis, size in zip(axes, of_columns("rule_size"), strict=True) if size is None
    )
    unsettled = tuple(s for s in terms if terms[s]["unsettled"])
    analysis = Analysis(
        {measure: decomposition(measure) for measure in _MEASURES},
        of_terms("std"),
        {s: _read(test) for s, test in of_terms("test").items()},
        Importances(of_terms("importance"), unsettled) if tree["has_importances"] else None,
    )
    return Record(
        codecs=of_columns("encoding"),
        terms=tuple(terms),
        estimate=Estimate(
            space=space,
            θ=vector(of_terms("coefficients")),
            proposal=vector(of_terms("proposal")),
            smoothing=of_terms("smoothing"),
            sizes={j: size for j, size in enumerate(of_columns("rule_size")) if size is not None},
            shrinkage=of_terms("shrinkage"),
            scales={s: _read(scales) for s, scales in of_terms("scales").items()},
            iterations=diagnostics.iterations,
        ),
        log_normalizer=tree["log_normalizer"],
        mean=vector(of_terms("expectations")),
        n=tree["effective_rows"],
        n_rows=tree["rows"],
        copies=tree["copies"],
        censored={name: _read(how) for name, how in tree["censored"].items()},
        links=_checked_links(_read(tree["links"])),
        gap_trees=_read(tree["gap_trees"]),
        covariates=tree["covariates"] and _read_covariates(tree["covariates"], given),
        weighting=tuple(tree["weighting"]),
        layout=tuple(tree["layout"]),
        loglik=tree["loglik"],
        margins=of_columns("margin"),
        analysis=done(analysis),
        coverage=Coverage(
            np.array(of_columns("range")),
            np.array(of_columns("fences")),
            of_columns("histogram"),
            tree["kernel_pieces"],
            of_terms("kernel_counts"),
        ),
        dimensions=of_terms("edf"),
        chosen=tuple(s for s in terms if terms[s]["searched"]),
        selection=pd.DataFrame(tree["selection"]),
        diagnostics=diagnostics,
    )


def _checked(axis: Axis) -> Axis:
    """Check the shapes that the compiled kernels rely on, since they check no index themselves."""
    valid = all(basis.coefficients.shape[0] == axis.size > 0 for basis in axis.eigenbases)
    if isinstance(axis, SplineAxis):
        if not valid:
            raise PluginError(
                f"{axis.basis} has changed size since the model was saved. "
                "Install the version of its plugin that saved it."
            )
        valid = len(axis.breaks) > 1
        if isinstance(measure := axis.measure, Smooth):
            valid &= (
                measure.breaks.shape == (len(measure.polynomials) + 1,)
                and measure.polynomials.size > 0
            )
    if not valid:
        raise ValueError("its arrays do not fit together")
    return axis


def _checked_links(links: Links | None) -> Links | None:
    """Check the axes of a model's own columns, and those that its rules fall back on."""
    if links:
        for axis in [*links.axes, *(link.margin for link in links.links if isinstance(link, Rule))]:
            _checked(axis)
    return links
