"""Conditional densities beside statsmodels' kernel estimate and R's sscden.

Usage: python conditional.py [FILE:COLUMN ...]
"""

import sys

import common
import numpy as np
import pandas as pd
from statsmodels.nonparametric.kernel_density import KDEMultivariateConditional
from tables import paired, split

import anovaspline as asp

_SMALL = 100


def kernel(train, test, name, given):
    kinds = "".join("c" if train[g].dtype.kind == "f" else "u" for g in given)
    both = pd.concat([train, test])[given].apply(
        lambda c: c if c.dtype.kind == "f" else c.astype("category").cat.codes
    )
    x = both.to_numpy(float)
    estimate = KDEMultivariateConditional(
        train[name].to_numpy(), x[: len(train)], "c", kinds, "normal_reference"
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.log(estimate.pdf(test[name].to_numpy(), x[len(train) :]))


def sscden(train, test, name, given):
    """Its fit time and log densities, with domains that cover the test rows."""
    code = f"""
    both <- as.data.frame(unclass(rbind(train, test)), stringsAsFactors = TRUE)
    train <- both[1:nrow(train), ]; test <- both[-(1:nrow(train)), ]
    types <- lapply(Filter(is.numeric, both), function(x) list("cubic", extendrange(x)))
    time <- system.time(fit <- sscden(~{name} * ({"+".join(given)}), ~{name},
        data = train, type = types, ydomain = data.frame({name} = extendrange(both${name})),
        skip.iter = TRUE))[[3]]
    y <- test["{name}"]; x <- test[names(test) != "{name}"]
    cat(time, log(sapply(1:nrow(y), function(i) dsscden(fit, y[i, , drop = FALSE], x[i, ]))))
    """
    return common.run_r("gss", code, train=train, test=test)


def compare(label, table, name):
    (train, test), given = split(table), [column for column in table if column != name]
    model, seconds = common.timed(asp.fit, train, given=given)
    ours, bounds = model.logpdf(test), model.quantile(name, [0.05, 0.95], test)
    row = {
        "case": label,
        "ours": f"{ours.mean():.2f}",
        "fit (s)": seconds,
        "90% covers": test[name].between(*bounds.T).mean(),
    }
    row["lead over kernel"] = "{:+.2f} ± {:.2f}".format(
        *paired(ours[:1000], kernel(train, test[:1000], name, given))
    )
    if (
        len(given) <= 4
        and (theirs := sscden(train[:_SMALL], test[:_SMALL], name, given)) is not None
    ):
        small, seconds = common.timed(asp.fit, train[:_SMALL], given=given)
        row["lead over sscden"] = "{:+.2f} ± {:.2f}".format(
            *paired(small.logpdf(test[:_SMALL]), theirs[1:])
        )
        row["sscden time"] = theirs[0] / seconds
    return row


if __name__ == "__main__":
    cases = [
        (f"`{name}`", pd.read_csv(path), name)
        for path, name in (text.rsplit(":", 1) for text in sys.argv[1:])
    ]
    cases = cases or [
        ("skewed chain", pd.DataFrame(common.skewed_table(6000, 5)).add_prefix("x"), "x3")
    ]
    common.show(
        f"Nats per held-out row; sscden on {_SMALL} rows", [compare(*case) for case in cases]
    )
