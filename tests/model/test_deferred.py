"""The analysis that a fit puts off until it is asked for."""

import copy
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from truth import markov_chain

import anovaspline as asp
from anovaspline.deferred import Deferred


def test_threads_share_one_run_of_the_work():
    runs = []
    deferred = Deferred(lambda: runs.append(0) or len(runs))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: deferred(), range(16))) == [1] * 16


@pytest.mark.parametrize("given", [(), ["x0"]])
def test_a_table_may_change_after_its_fit(rng, given):
    table = pd.DataFrame(markov_chain(rng, 600, 3)[0]).add_prefix("x")
    expected = asp.fit(table, given=given).summary()
    columns = {name: table[name].to_numpy(copy=True) for name in table}
    model = asp.fit(columns, given=given)
    for values in columns.values():
        values[:] = 0
    pd.testing.assert_frame_equal(model.summary(), expected)


@pytest.mark.parametrize("given", [(), ["x0"]])
def test_a_pickle_has_the_analysis_and_not_the_rows(rng, given):
    table = pd.DataFrame(markov_chain(rng, 600, 3)[0]).add_prefix("x")
    model = asp.fit(table, given=given)
    pickled = pickle.dumps(model)
    kept = [np.float64(value).tobytes() in pickled for value in table.to_numpy().ravel()]
    assert np.mean(kept) < 0.2  # Some knots and ends are values of the table.
    for other in (pickle.loads(pickled), copy.deepcopy(model)):
        pd.testing.assert_frame_equal(other.summary(), model.summary())


def test_a_dropped_model_frees_its_sample_at_once(rng):
    gc.disable()
    try:
        work = weakref.ref(asp.fit(markov_chain(rng, 600, 3)[0]).record.analysis)
        assert work() is None
    finally:
        gc.enable()
