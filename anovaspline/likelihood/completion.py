"""The E-step: the expected sums of the terms over the cells of a sample that are not exact."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from anovaspline.arrays import Floats, Ints, blocks
from anovaspline.data.observations import Observations
from anovaspline.data.sample import SAMPLE_ROWS, Sample, row_keys
from anovaspline.integrate.chains import Chains, Uniforms
from anovaspline.space.space import Space

_CHAINS = 1500  # A small table has several chains for each incomplete row, to make about so many.
_MOST_COMPLETIONS = 20_000  # With no more than these in all, every completion is kept and weighted.
_CHIB_CELLS, _CHIB_SWEEPS = 100_000, (3, 24)  # The log-likelihood's sweeps: in all, least and most.
_UNMIXED = 0.01  # Nats per row. That is about three standard errors in a full sample.
_FRESH_SWEEPS = 6  # For a chain that starts afresh. More would slow a large fit in proportion.
_FRESH_ROWS = 1 << 15  # So many new chains are in memory at one time.
_ROWS_PER_COPY = 2  # A copy that stood for many rows would pass its own noise off as their signal.


def copies_for(weights: Floats, least: int = 0) -> Ints:
    """Return how many completed copies each of some incomplete rows should have.

    They are in proportion to the weights, since identical rows are pooled. There are at `least`
    about so many in all, and otherwise one for every two rows, up to the size of a full sample.
    """
    total = float(weights.sum()) or 1.0
    needed = np.ceil(weights / (_ROWS_PER_COPY * max(total / SAMPLE_ROWS, 1)))
    return np.maximum(np.round(least * weights / total), needed).clip(1).astype(int)


class Completions:
    """Completed copies of a sample's incomplete rows, which last through a fit.

    Each copy is a Gibbs chain, and has an equal share of its row's weight. Where the unknown cells
    have only a few nodes, the copies are instead all the possible completions. Their shares are
    then their probabilities, and the E-step is exact.
    """

    def __init__(
        self, space: Space, sizes: Mapping[int, int], sample: Sample, rows: Observations, seed: int
    ) -> None:
        self.sample, self.rows, unknown = sample, rows, np.isnan(rows.values)
        lacking, rng = np.flatnonzero(unknown.any(axis=0)), np.random.default_rng(seed)
        columns = [j for j in sizes if unknown[j].any()]
        lengths = np.where(
            unknown[columns][:, lacking],
            np.array([len(space.axes[j].rule(sizes[j])) for j in columns], dtype=int)[:, None],
            1,
        )
        exact = all(space.axes[j].finer(sizes[j]) == sizes[j] for j in columns)
        self.listed = exact and lengths.prod(axis=0, dtype=float).sum() <= _MOST_COMPLETIONS
        weights = sample.weights[lacking]
        copies = copies_for(weights, _CHAINS)
        copies = lengths.prod(axis=0) if self.listed else copies
        self.owners, self._starts = np.repeat(lacking, copies), np.cumsum(copies) - copies
        self.sources = np.r_[np.flatnonzero(~unknown.any(axis=0)), self.owners]  # Of `completed`.
        self.shares = np.repeat(1 / copies, copies)
        self.chains = Chains(space, rows[self.owners], sizes, lambda some: rng.random(len(some)))
        self.chains.sweep(np.zeros(space.dimension))
        if self.listed:
            place = np.arange(len(self.owners)) - np.repeat(self._starts, copies)
            for j, length in zip(columns, np.repeat(lengths, copies, axis=1), strict=True):
                place, nodes = np.divmod(place, length)
                self.chains.place(j, some := np.flatnonzero(self.chains.unknown[j]), nodes[some])

    @property
    def weights(self) -> Floats:
        """The weight of each copy."""
        return self.sample.weights[self.owners] * self.shares

    @property
    def is_exact(self) -> bool:
        """Whether an E-step has no noise."""
        return self.listed or not self.chains.coupled.any()

    def _log_integrals(self, θ: Floats) -> Floats:
        """Weight the listed completions, and return the log integral of each one's row."""
        chains = self.chains
        logs = chains.terms(θ)
        for j, rule in chains.rules.items():
            logs += np.log(rule.masses)[chains.nodes[j]] * chains.unknown[j]
        totals = (
            np.repeat(
                np.logaddexp.reduceat(logs, self._starts), np.diff(self._starts, append=len(logs))
            )
            if len(logs)
            else logs
        )
        self.shares = np.exp(logs - totals)
        return totals

    def expected(self, θ: Floats) -> tuple[Floats, float]:
        """Return the expected sums of the terms that touch unknown cells, after one more sweep.

        With them comes about the log integral of those terms over those cells, less θ · the sums.
        """
        if not self.listed:
            return _expected(self.chains, θ, self.weights)
        log_integrals, sums = self._log_integrals(θ), np.zeros(len(θ))
        for visit in self.chains.visits(θ):
            self.chains.sums(visit, self.weights, sums)
        return sums, float(self.weights @ log_integrals - θ @ sums)

    def log_integral(self, θ: Floats) -> float:
        """Return Σ_i w_i log ∫ m · exp(the terms that touch row i's unknown cells), over those."""
        if self.listed:
            log_integrals = self._log_integrals(θ)
            return float(self.weights @ log_integrals)
        chains = self.chains
        chains.sweep(θ)
        sweeps = int(np.clip(_CHIB_CELLS / max(chains.unknown.sum(), 1), *_CHIB_SWEEPS))
        ratios = chains.log_ratios_here(θ, sweeps if chains.coupled.any() else 1)
        return float(self.weights @ (chains.terms(θ) - ratios))

    def mix_quickly(self, sizes: Mapping[int, int], θ: Floats) -> bool:
        """Tell whether new chains reach the lasting ones in a few sweeps, by θ · the sums."""
        if not self.chains.coupled.any():
            return True
        sample, space = self.sample, self.chains.space
        fresh = fresh_sums(space, sizes, θ, list(self.rows.intervals), sample.y, sample.weights)
        allowed = _UNMIXED * np.sqrt(sample.n * max(sample.n, SAMPLE_ROWS))
        return bool(abs(θ @ (fresh - self.expected(θ)[0])) < allowed)

    def completed(self, y: Floats | None = None) -> Sample:
        """Return the complete rows followed by the copies, as they stand or with the values y."""
        whole = replace(self.sample, y=self.rows.values, imputed=self.rows.empty_cells)
        if self.sample.imputed is not None:
            whole = replace(whole, imputed=self.sample.imputed | self.rows.empty_cells)
        complete = len(self.sources) - len(self.owners)
        copies = whole.split(self.sources, np.r_[np.ones(complete), self.shares + 1e-300])
        copies.y[:, complete:] = self.chains.y if y is None else y
        return copies


def _expected(chains: Chains, θ: Floats, weights: Floats) -> tuple[Floats, float]:
    """Sweep once, and return the sums and the offset of `Completions.expected`.

    The offset takes each cell's divergence from its base measure given all the others, so it
    overstates the divergence of coupled cells by their mutual information.
    """
    sums, divergence = np.zeros(len(θ)), 0.0
    for visit in chains.visits(θ):
        divergence += weights[visit.rows] @ np.einsum(
            "iq,iq->i", visit.probabilities, visit.log_ratios
        )
        chains.sums(chains.advance(visit), weights, sums)
    return sums, -float(divergence)


def fresh_sums(
    space: Space,
    sizes: Mapping[int, int],
    θ: Floats,
    censored: list[int],
    y: Floats,
    weights: Floats,
) -> Floats:
    """Return the expected sums over any rows y, from new chains that only their values steer."""
    total = np.zeros(len(θ))
    for _, shares, chains in _fresh_chains(space, sizes, θ, censored, y, weights, slice(None)):
        total += _expected(chains, θ, shares)[0]
    return total


def fresh_draws(
    space: Space,
    sizes: Mapping[int, int],
    θ: Floats,
    censored: list[int],
    columns: list[int],
    y: Floats,
    weights: Floats,
) -> tuple[Floats, Floats]:
    """Return any rows and weights, with copies in place of those that lack one of some `columns`.

    Such chains fill those columns of the copies.
    """
    whole = ~np.isnan(y[columns]).any(axis=0)
    rows, all_weights = [y[:, whole]], [weights[whole]]
    for copies, shares, chains in _fresh_chains(space, sizes, θ, censored, y, weights, columns):
        chains.follow(space, sizes, fine=True)
        chains.sweep(θ)
        copies[columns] = chains.spread()[columns]
        rows.append(copies)
        all_weights.append(shares)
    return np.hstack(rows), np.hstack(all_weights)


def _fresh_chains(
    space: Space,
    sizes: Mapping[int, int],
    θ: Floats,
    censored: list[int],
    y: Floats,
    weights: Floats,
    columns: list[int] | slice,
) -> Iterator[tuple[Floats, Floats, Chains]]:
    """Yield blocks of copies of the rows that lack one of some `columns`.

    With each block come the copies' weights and their annealed chains.
    """
    lacking = np.flatnonzero(np.isnan(y[columns]).any(axis=0))
    copies = copies_for(weights[lacking])
    owners, shares = np.repeat(lacking, copies), np.repeat(weights[lacking] / copies, copies)
    keys = _distinct_keys(y[:, owners])
    for block in blocks(len(owners), _FRESH_ROWS):
        own = y[:, owners[block]]
        chains = Chains(space, Observations.unstacked(own, censored), sizes, _keyed(keys[block]))
        chains.anneal(θ, _FRESH_SWEEPS)
        yield own, shares[block], chains


def _distinct_keys(y: Floats) -> Ints:
    """Return a key for each row, whatever their order. Identical rows get different ones.

    A row's repeats differ from those in another chunk too, through the sum of its chunk's keys.
    """
    keys = row_keys(y)
    order = np.argsort(keys, kind="stable")
    earlier = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    keys[order] += earlier.astype(np.uint64) * (keys.sum() | np.uint64(1))
    return keys


def _keyed(state: Ints) -> Uniforms:
    """Return random numbers that depend on a row's key and on how many it has had, alone."""

    def uniforms(rows: Ints) -> Floats:
        state[rows] = row_keys((state[rows] >> np.uint64(11)).astype(float)[None])
        return (state[rows] >> np.uint64(11)) / 2.0**53

    return uniforms
