"""The last stage of every fit: converge, then confirm the normaliser independently."""

from dataclasses import replace
from itertools import count

import numpy as np

from anovaspline.arrays import Floats
from anovaspline.errors import ConvergenceError
from anovaspline.integrate.annealing import Guarded
from anovaspline.integrate.exact import MAX_STREAMED_CELLS, Exact, ExactBelief
from anovaspline.integrate.field import Field
from anovaspline.integrate.gibbs import Gibbs, Path, pool
from anovaspline.solve.estimate import Estimate, Problem
from anovaspline.solve.maximise import Solution, maximise
from anovaspline.solve.newton import Curvature
from anovaspline.solve.rules import RuleCheck, refine
from anovaspline.space.space import Space

# The particles in an island, the sweeps at each step, and the standard error that is enough.
_EFFORTS = ((512, 1, 0.02), (1024, 3, 0.029), (2048, 8, 0.029))
_BEYOND = 1.15
_LEFT = 5e-4  # Nats per row and column that the last fit may leave ungained.
_UNSEEN = 0.04  # The largest allowance for unseen mass. Runs from afar are noisier on ridges.
_RULE_ERROR = 5e-4  # Half of what an exact fit allows its rule.
_CHEAP_CELLS = 300_000
_SLACK = 0.03  # Nats that a fit may lose to its own rule, once C itself is right.
_FINAL_SWEEPS = 32
_AVERAGED_STEPS = 2


def conclude(problem: Problem, estimate: Estimate, precise: bool) -> Solution:
    """The maximum, with a verified normaliser.

    A `precise` fit is the maximum in a stated space, to many digits. Any other stops when what
    remains is far below the sampling error.
    """
    if problem.seed is not None:
        return _conclude_by_monte_carlo(problem, estimate)
    columns, n = len(estimate.sizes), problem.n
    tolerance = 1e-6 if columns == 1 or (precise and columns <= 3) else 1e-3
    if precise:
        estimate = _with_generous_rules(problem, estimate)
    for attempt in count():
        if any(problem.smoothing(s) is None for s in estimate.space.ranks):
            solution = maximise(
                problem, estimate, columns * estimate.worth(_LEFT, n), tune=not attempt
            )
            estimate = solution.estimate
        else:
            precise = True
        if precise:
            solution = maximise(problem, estimate, 1e-11 * n, tune=False)
        slack = tolerance if precise else _SLACK * (1 + 2 * attempt)
        solution = _on_finer_rules(problem, solution, tolerance, slack)
        if solution.normalizer_error <= tolerance:
            break
        estimate = refine(solution.estimate, _coarse_columns(problem, solution))
    return _converged(solution)


def _coarse_columns(problem: Problem, solution: Solution) -> list[int]:
    """The columns whose rules miss the most mass, judged at draws from finer rules."""
    estimate = solution.estimate
    exact = Exact(Field(estimate.space, _finer(estimate.space, estimate.sizes, 1.2), problem.given))
    if exact.affordable:
        check = RuleCheck(problem, exact.field, estimate.θ, exact.calibrate(estimate.θ))
    else:
        check = RuleCheck(problem, solution.integrator.field, estimate.θ, solution.belief)
    errors = check.errors(estimate.sizes)
    return [j for j in errors if errors[j] >= max(errors.values()) / 4]


def _finer(space: Space, sizes: dict[int, int], factor: float) -> dict[int, int]:
    return {j: space.axes[j].finer(size, factor) for j, size in sizes.items()}


def _with_generous_rules(problem: Problem, estimate: Estimate) -> Estimate:
    """Finer rules, while they are cheap, since θ is more sensitive to a rule than C is."""
    for _ in range(5):
        finer = _finer(estimate.space, estimate.sizes, 1.25)
        field = Field(estimate.space, finer, problem.given)
        if not Exact(field, _CHEAP_CELLS).affordable:
            break
        estimate = replace(estimate, sizes=finer)
    return estimate


def _converged(solution: Solution) -> Solution:
    if not solution.converged:
        raise ConvergenceError(
            f"Newton's method did not converge in {solution.estimate.iterations} steps. "
            "Use more smoothing, fewer pieces or fewer terms."
        )
    return solution


def _with_normalizer(solution: Solution, n: float, shift: float, error: float) -> Solution:
    C, loglik = solution.log_normalizer + shift, solution.loglik - n * shift
    return replace(solution, loglik=loglik, log_normalizer=C, normalizer_error=error)


def _on_finer_rules(
    problem: Problem, solution: Solution, tolerance: float, slack: float
) -> Solution:
    """Recompute C on ever finer rules until two agree, unless the fit's own is off by over `slack`.

    The solution comes back with its `normalizer_error` only if they do.
    """
    assert isinstance(solution.belief, ExactBelief)
    estimate, weights = solution.estimate, problem.given.weights
    used = previous = solution.belief.calibration.log_sums
    sizes = estimate.sizes
    for _ in range(6):
        problem.tick("checking the normaliser")
        sizes = _finer(estimate.space, sizes, 1.2)
        check = Exact(Field(estimate.space, sizes, problem.given), MAX_STREAMED_CELLS)
        if not check.affordable:
            break
        C = check.log_normalizers(estimate.θ)
        error, bias = float(weights @ np.abs(C - previous)), float(weights @ np.abs(C - used))
        if not bias <= slack:
            break
        if error <= tolerance:
            return _with_normalizer(solution, problem.n, float(weights @ (C - used)), error)
        previous = C
    return solution


def _conclude_by_monte_carlo(problem: Problem, estimate: Estimate) -> Solution:
    """Average a few careful steps, and confirm the normaliser.

    If it cannot be confirmed, the model moves towards its guide, whose normaliser is exact.
    """
    problem = replace(problem, sweeps=_FINAL_SWEEPS)
    solution = _converged(maximise(problem, estimate, 0.01 * problem.n, steps=30))
    estimate, belief, n = solution.estimate, solution.belief, problem.n
    T = problem.statistics(estimate.space)
    for k in range(2, 2 + _AVERAGED_STEPS):
        problem.tick("averaging")
        step = solution.curvature.solve(T - n * belief.mean - estimate.precision * estimate.θ) / k
        trial = solution.integrator.calibrate(estimate.θ + step)
        if step @ T / n - trial.log_normalizer + belief.log_normalizer > -4 * belief.error:
            estimate, belief = replace(estimate, θ=estimate.θ + step), trial

    θ, guide, rng = estimate.θ, estimate.guiding, np.random.default_rng(problem.seed)
    for share in (1, 0.85, 0.7, 0.5) if guide.any() else (1,):
        if share < 1:
            estimate = replace(estimate, θ=guide + share * (θ - guide))
            belief = solution.integrator.calibrate(estimate.θ)
        if confirmed := _confirm(problem, estimate, rng):
            assert isinstance(belief, Guarded)
            (C, error), particles = confirmed, belief.particles
            curvature = Curvature(particles.cliques(), n, estimate.precision)
            loglik = float(estimate.θ @ T - n * C)
            return Solution(
                estimate,
                solution.integrator,
                particles,
                curvature,
                solution.step,
                True,
                loglik,
                C,
                error,
                share,
            )
    raise ConvergenceError(
        "Independent Monte Carlo runs disagree on the normaliser. Use terms='auto', which is "
        "integrated exactly, or more smoothing."
    )


def _confirm(
    problem: Problem, estimate: Estimate, rng: np.random.Generator
) -> tuple[float, float] | None:
    """C and its standard error on finer rules, if runs agree and none from afar finds more mass.

    The search for a hidden mode is made in a model a little further from the guide, where a mode
    that matters here would be overwhelming.
    """
    path, islands = Path(estimate.guiding, estimate.θ, (1, _BEYOND)), np.zeros(32, dtype=int)
    sizes = _finer(estimate.space, estimate.sizes, 1.3)
    gibbs = Gibbs(Field(estimate.space, sizes))
    for size, sweeps, aim in _EFFORTS:
        problem.tick("checking the normaliser")
        (runs, _), (further, state) = gibbs.anneal(path, islands, size, rng, sweeps)
        C, error = pool(runs)
        if error <= aim:
            break
    else:
        return None
    # The guide shows what the rule itself still misses, which no number of runs would.
    finest = Field(estimate.space, _finer(estimate.space, sizes, 1.25))
    shift = path.exact_start(finest) - path.exact_start(gibbs.field)
    C, error = C + shift, float(np.hypot(error, abs(shift) + _RULE_ERROR))
    problem.tick("looking for hidden modes")

    def from_afar(θ: Floats, count: int) -> tuple[float, float]:
        return pool(next(gibbs.anneal(Path(0 * θ, θ, spread=0.35), islands[:count], 512, rng))[0])

    θ = path.start + _BEYOND * (path.end - path.start)
    (C_near, near_error), (C_far, far_error) = pool(further), from_afar(θ, 8)
    hidden = C_far - C_near > min(3 * np.hypot(near_error, far_error), 0.5) + 0.05
    if hidden or near_error > 0.2 or gibbs.hidden_mass(θ, state[:, ::8], rng):
        return None
    # Runs from the guide can all miss a small mode, and agree closely. So C is no surer than the
    # runs from afar, which add any such mass that they find.
    C_far, far_error = from_afar(path.end, 32)
    if C_far - C > 0.3:
        return None
    return (C_far if C_far - C > far_error else C), float(np.hypot(error, min(far_error, _UNSEEN)))
