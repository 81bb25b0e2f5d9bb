"""The outlier detector beside the fifth-neighbour distance and an isolation forest.

Usage: python outliers.py [FOLDER]. Each file anomalies/NAME.npz in the folder has rows X, and y,
which is 1 for an anomaly. The first 70% of the rows are fitted, and the rest are scored.
"""

import common
import numpy as np
import pandas as pd
import tables
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler

from anovaspline.sklearn import LogSplineOutlierDetector


def ours(train, test):
    return -LogSplineOutlierDetector().fit(train).score_samples(test)


def neighbour(train, test):
    scaler = StandardScaler().fit(train)
    search = NearestNeighbors(n_neighbors=5).fit(scaler.transform(train))
    return search.kneighbors(scaler.transform(test))[0][:, -1]


def forest(train, test):
    return -IsolationForest(random_state=0).fit(train).score_samples(test)


def labelled_tables():
    if tables.FOLDER and (paths := sorted(tables.FOLDER.glob("anomalies/*.npz"))):
        return {path.stem: (np.load(path)["X"], np.load(path)["y"]) for path in paths}
    rows, benign = load_breast_cancer(return_X_y=True)
    kept = np.r_[np.flatnonzero(benign), np.flatnonzero(benign == 0)[:40]]
    kept = np.random.default_rng(0).permutation(kept)
    return {"breast cancer": (rows[kept, :10], 1 - benign[kept])}


def compare(rows, anomalous, clean):
    cut, result = int(0.7 * len(rows)), {}
    train = rows[:cut][anomalous[:cut] == 0] if clean else rows[:cut]
    for method in (ours, neighbour, forest):
        scores, result[f"{method.__name__} (s)"] = common.timed(method, train, rows[cut:])
        result[method.__name__] = roc_auc_score(anomalous[cut:], scores)
    return result


if __name__ == "__main__":
    ours(*tables.split(common.skewed_table(500, 3)))
    for clean in (True, False):
        results = {name: compare(*table, clean) for name, table in labelled_tables().items()}
        results["mean"] = pd.DataFrame(results).mean(axis=1).to_dict()
        common.show(
            f"AUC, fitted {'without' if clean else 'with'} the anomalies",
            [{"table": name} | result for name, result in results.items()],
        )
