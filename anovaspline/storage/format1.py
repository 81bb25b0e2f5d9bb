"""The reader of format 1, which turns its tree into format 2's. Nothing else knows format 1.

That format listed the fields of release 0.1.0's own classes, as ``{"class": NAME, "fields": …}``.
"""

import math
from typing import Any

import numpy as np

# Each class that maps to one node of format 2, with the keys whose names changed.
_TAILS = {"left": "left_tail", "right": "right_tail"}
_NODES = {
    "Codec": ("encoding", {"timezone": "time_zone"}),
    "Frame": ("eigenbasis", {"roughness": "eigenvalues"}),
    "Smooth": ("log-polynomial", _TAILS | {"breaks": "knots"}),
    "Lattice": ("lattice", _TAILS),
    "Tail": ("pareto", {"scale": "width"}),
    "Scale": ("scale", {"bent": "asinh"}),
    "Uncertainty": ("uncertainty", {"dimension": "edf"}),
    "Splines": ("splines", {"measure": "base_measure"}),
}


def upgrade(old: dict[str, Any]) -> dict[str, Any]:
    """Return the tree of format 2 that describes the same model."""
    record = _plain(old)
    estimate, coverage = record["estimate"], record["coverage"]
    columns = [
        {
            "encoding": _encoding(record["codecs"][j]),
            "axis": _axis(axis),
            "rule_size": estimate["sizes"].get(j),
            "margin": record["margins"][j],
            "range": coverage["ranges"][j],
            "fences": np.array([-np.inf, np.inf]),
            "histogram": coverage["histograms"][j],
        }
        for j, axis in enumerate(estimate["space"]["axes"])
    ]
    terms = {
        s: {
            "columns": list(s),
            "edf": record["dimensions"][s],
            "std": record["spreads"].get(s),
            "searched": list(s) in record["chosen"],
            "test": record["tests"].get(s),
            "importance": (record["importances"] or {}).get(s),
            "unsettled": False,
            "kernel_counts": coverage["counts"][s],
        }
        for s in map(tuple, record["terms"])
    }
    # Its vectors held every term's coefficients end to end.
    θ, guide, start = estimate["θ"], estimate["guide"], 0
    for s, ranks in estimate["space"]["ranks"].items():
        entries = slice(start, start := start + math.prod(ranks))
        terms[s] |= {
            "coefficients": θ[entries].reshape(ranks),
            "proposal": np.zeros(ranks) if guide is None else guide[entries].reshape(ranks),
            "expectations": record["mean"][entries].reshape(ranks),
            "smoothing": estimate["smoothing"][s],
            "shrinkage": estimate["ridges"].get(s),
            "components": {
                measure: {
                    "coefficients": parts["η"][entries].reshape(ranks),
                    "projection": parts["projections"][s],
                    "projected": parts["projections"][s] @ parts["η"][entries],
                    "covariance": parts["covariances"][s],
                }
                for measure, parts in record["decompositions"].items()
            },
        }
    return {
        "columns": columns,
        "terms": list(terms.values()),
        "log_normalizer": record["log_normalizer"],
        "constants": {name: parts["constant"] for name, parts in record["decompositions"].items()},
        "rows": record["n_rows"],
        "effective_rows": record["n"],
        "copies": 1.0,
        "loglik": record["loglik"],
        "kernel_pieces": coverage["pieces"],
        "has_importances": record["importances"] is not None,
        "selection": record["selection"],
        "diagnostics": record["diagnostics"] | {"shortfall": 0.0},
        "left_out": {},
        "censored": {},
        "links": None,
        "gap_trees": [],
        "covariates": None,
        "weighting": [None, None],
        "layout": [],
    }


def _plain(tree: Any) -> Any:
    """Turn each class into a node with format 2's keys, and each wrapped dict into a dict."""
    if isinstance(tree, list):
        return list(map(_plain, tree))
    if not isinstance(tree, dict):
        return tree
    if "table" in tree:
        return tree["table"]
    if "dict" in tree:
        return {tuple(k) if isinstance(k, list) else k: _plain(v) for k, v in tree["dict"]}
    fields = {name: _plain(value) for name, value in tree["fields"].items()}
    if "plugin" in tree:
        return {"type": tree["plugin"][0].lower(), "name": tree["plugin"][1], "parameters": fields}
    node, keys = _NODES.get(tree["class"], (tree["class"].lower(), {}))
    return {"type": node} | {keys.get(name, name): value for name, value in fields.items()}


def _encoding(codec: dict[str, Any]) -> dict[str, Any]:
    """Give a column the precision that format 1 knew of: whole days, or whole numbers."""
    kind, precision = (
        {"lower": None, "upper": None, "ordered": None, "open": False} | codec["kind"],
        None,
    )
    if codec["whole_days"] or (codec["storage"] == "integer" and kind["type"] != "categorical"):
        precision = dict.fromkeys(["magnitudes", "atoms", "known"], np.empty(0)) | {
            "type": "precision",
            "units": np.array([86_400.0 if codec["whole_days"] else 1.0]),
            "shares": np.ones((1, 1)),
            "origin": 0.0,
            "lower": -np.inf,
            "upper": np.inf,
            "calendar": None,
            "repeats": None,
        }
    return codec | {
        "kind": kind,
        "dtype": None,
        "form": None,
        "categories": [],
        "precision": precision,
    }


def _axis(axis: dict[str, Any]) -> dict[str, Any]:
    """Name the kind of an axis, which format 1 left to its flags."""
    splines, node = axis["splines"] or {}, "nominal axis"
    if splines and splines["base_measure"]["type"] == "lattice":
        node = "lattice axis"
    elif splines:
        node = "spline axis" if splines["adaptive"] else "stated axis"
    eigenbases = [axis["main"], axis["interaction"]]
    closed = {"pool": None, "unseen": 0.0, "unseen_labels": 1}
    return axis | splines | closed | {"type": node, "eigenbases": eigenbases}
