"""Held-out log-likelihood of single columns beside R's logspline.

Usage: python margins.py [FOLDER]
"""

import common
import numpy as np
import tables

import anovaspline as asp

R_CODE = """for (j in seq_along(train)) {
  sink(tempfile()); fit <- try(suppressWarnings(logspline(train[[j]])), silent = TRUE); sink()
  failed <- inherits(fit, "try-error")
  cat(if (failed) rep("NaN", nrow(test)) else log(dlogspline(test[[j]], fit)), "")
}"""


def main():
    results = []
    for most in (50, 300, None):
        leads = []
        for table in tables.load().values():
            train, test = tables.split(table)
            if (theirs := common.run_r("logspline", R_CODE, train=train[:most], test=test)) is None:
                return
            for name, peer in zip(table, theirs.reshape(table.shape[1], -1), strict=True):
                if np.isfinite(peer).any():
                    leads.append(
                        tables.paired(asp.fit(train[name][:most]).logpdf(test[name]), peer)[0]
                    )
        summary = {
            "mean lead": np.mean(leads),
            "median lead": np.median(leads),
            "ahead": np.mean(np.array(leads) > 0),
        }
        results.append({"rows": str(most or "all"), "columns": len(leads)} | summary)
    common.show("Our lead over logspline, in nats per held-out row", results)


if __name__ == "__main__":
    main()
