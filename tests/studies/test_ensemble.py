import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from hermix.problems.radar.policies import POLICIES
from hermix.seeding import create_rng
from hermix.settings.ensemble import SAMPLED_KEYS, Ensemble
from hermix.settings.radar import Scenario
from hermix.settings.studies import Bootstrap
from hermix.studies.ensemble.fitting import TaylorFit
from hermix.studies.ensemble.population import (
    Outcome,
    ParameterSpace,
    check_sample_size,
    compute_effective_sample_size,
    merge_generations,
    select_accepted,
    simulate_candidates,
)
from hermix.studies.ensemble.prediction import predict_metrics
from hermix.studies.ensemble.prior import PRIOR, SCENARIO_SPACE, build_scenario, draw_quantiles
from hermix.studies.ensemble.proposal import propose_candidates
from hermix.studies.ensemble.summary import compute_weighted_intervals, summarise_ensemble
from hermix.studies.radar.metrics import compute_trial_metrics
from hermix.studies.radar.targets import MISFIT_UNITS, TAYLOR_TARGETS
from hermix.studies.radar.trials import run_trials
from hermix.tracking.simulation import simulate_trials

SHORT_SCENARIO = Scenario(revisits=6, earliest_turn=1, latest_turn=2, turn_rates=[2, 12])
# Fewer quadrature nodes make a simulation several times cheaper.
COARSE_SCENARIO = SHORT_SCENARIO.model_copy(update={"entropy_order": 2, "measurement_order": 2})
# The toy problem: two standard normal parameters, of which the first is observed with noise.
TOY_SPACE = ParameterSpace(lambda rng, count: rng.random((count, 2)), lambda points: points)
TOY_NOISE = 0.2
HIDDEN_QUANTILES = np.array([0.5, 0.5, 0.5, 0.7, 0.6, 0.7, 0.6, 0.7, 0.6, 0.4, 0.6, 0])
# In the quick test of the hidden scenario, only three of its settings are unknown.
IS_UNKNOWN = np.isin(list(PRIOR), ["coordinate_scale", "lag", "taylor_step"])
REDUCED_SPACE = ParameterSpace(
    lambda rng, count: np.where(IS_UNKNOWN, draw_quantiles(rng, count), HIDDEN_QUANTILES),
    lambda points: points[:, IS_UNKNOWN],
)


def simulate_toy(candidates, observation, tolerance):
    def simulate_candidate(quantiles, candidate):
        misfit = (stats.norm.ppf(quantiles[0]) - observation) / TOY_NOISE
        misfit += np.random.default_rng(candidate).normal()
        return Outcome(np.array([misfit]), np.ones(1), abs(misfit) <= tolerance)

    return simulate_candidates(candidates, simulate_candidate, 1)


def compute_toy_posterior(observation, tolerance):
    """Return the exact mean and standard deviation of the first parameter, given acceptance."""
    variance = 1 + TOY_NOISE**2
    limits = (observation + TOY_NOISE * np.array([-tolerance, tolerance])) / variance**0.5
    mean, observed_variance = stats.truncnorm(*limits, scale=variance**0.5).stats()
    return mean / variance, (TOY_NOISE**2 / variance + observed_variance / variance**2) ** 0.5


def compute_weighted_moments(population):
    accepted = select_accepted(population)
    parameters, weights = stats.norm.ppf(accepted.quantiles), accepted.weight.values
    deviations = np.diag(np.cov(parameters.T, aweights=weights)) ** 0.5
    return np.average(parameters, axis=0, weights=weights), deviations


def run_generations(space, simulate, settings):
    population, parts = None, []
    for generation in range(1, settings.generations + 1):
        parts.append(simulate(propose_candidates(space, population, generation, 0, settings)))
        population = merge_generations(parts)
    check_sample_size(population, settings)
    return population


def compute_policy_means(scenario, policy, cluster_count, stream):
    clusters = range(1, cluster_count + 1)
    records = run_trials(scenario, {policy: POLICIES[policy]}, 0, clusters, stream)
    metrics = compute_trial_metrics(records)
    return {name: metrics[name].mean().item() for name in TAYLOR_TARGETS}


@pytest.mark.slow
def test_sampler_recovers_toy_posterior_with_fewer_simulations():
    settings = Ensemble(effective_sample_size=200, candidates=200, generations=8)
    population = run_generations(TOY_SPACE, lambda part: simulate_toy(part, 1.5, 1), settings)
    means, deviations = compute_weighted_moments(population)
    expected_mean, expected_deviation = compute_toy_posterior(1.5, 1)
    scales = np.array([expected_deviation, 1])
    assert_allclose((means - [expected_mean, 0]) / scales, 0, atol=3 / 200**0.5)
    assert_allclose(deviations, scales, rtol=3 / 400**0.5)
    sample_size = compute_effective_sample_size(population)
    assert 200 <= sample_size < 260
    assert sample_size / population.sizes["candidate"] > 3 * 0.053  # The prior's acceptance rate.


def test_weights_correct_a_proposal_fitted_to_the_wrong_observation():
    settings = Ensemble(candidates=200, effective_sample_size=2000)
    first = simulate_toy(propose_candidates(TOY_SPACE, None, 1, 0, settings), 0, 1)
    candidates = propose_candidates(
        TOY_SPACE, first, 2, 0, Ensemble(**dict(settings) | {"candidates": 2000})
    )
    population = simulate_toy(candidates, 0.8, 1)
    expected_mean, expected_deviation = compute_toy_posterior(0.8, 1)
    tolerance = 3 * expected_deviation / compute_effective_sample_size(population) ** 0.5
    weighted, unweighted = (
        compute_weighted_moments(part)[0][0]
        for part in (population, population.assign(weight=0 * population.weight + 1))
    )
    assert abs(weighted - expected_mean) < tolerance < abs(unweighted - expected_mean)


def test_insufficient_sample_raises_value_error():
    with pytest.raises(ValueError, match=r"increase ensemble\.generations"):
        run_generations(TOY_SPACE, lambda part: simulate_toy(part, 9, 1), Ensemble(generations=1))


def test_prior_spans_its_stated_ranges():
    scenarios = [build_scenario(Scenario(), [quantile] * 12) for quantile in (0, 0.5, 1)]
    expected = {
        "gate_width": [150, 300, 600],
        "azimuth_width": np.degrees(np.array([75, 300, 1200]) / 20_000),
        "coordinate_scale": [0.6, 1.2**0.5, 2],
        "revisit_time": [1, 2, 4],
        "speed": [150, 235, 320],
        "snr": [15, 25, 35],
        "tracker_noise": [5, 150**0.5, 30],
        "lag": [0, 0.75, 1.5],
        "taylor_step": [0.01, 0.005**0.5, 0.5],
        "range_noise": [8, 320**0.5, 40],
        "azimuth_noise": np.degrees(np.array([8, 320**0.5, 40]) / 20_000),
        "stay_probability": [0.8, 0.885, 0.97],
        "noise_follows_gain": [False, False, True],
    }
    for key, values in expected.items():
        assert_allclose([getattr(scenario, key) for scenario in scenarios], values, err_msg=key)
    changed_keys = {key for key, value in scenarios[2] if value != getattr(Scenario(), key)}
    assert changed_keys == expected.keys() == SAMPLED_KEYS
    assert_allclose(draw_quantiles(np.random.default_rng(0), 10_000).mean(axis=0), 0.5, atol=0.02)


def test_fit_runs_only_taylor_and_prediction_uses_other_streams(monkeypatch):
    calls = []

    def record_call(problem, trials, policy, recorder):
        calls.append((policy, trials.states.tobytes()))
        return simulate_trials(problem, trials, policy, recorder)

    monkeypatch.setattr("hermix.studies.runner.simulate_trials", record_call)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    candidates = propose_candidates(SCENARIO_SPACE, None, 1, 0, Ensemble(candidates=8))
    population = TaylorFit(SHORT_SCENARIO, 0, 2, 1000).simulate_candidates(candidates)
    fit_policies, fit_truths = map(set, zip(*calls, strict=True))
    assert fit_policies == {POLICIES["taylor"]}
    calls.clear()
    predict_metrics(select_accepted(population), SHORT_SCENARIO, 0, 2)
    policies, truths = map(set, zip(*calls, strict=True))
    assert policies == {POLICIES[name] for name in ("hermite", "taylor", "predicted")}
    assert len(truths) == len(fit_truths) == 4
    assert truths.isdisjoint(fit_truths)


@pytest.mark.parametrize("metric", TAYLOR_TARGETS)
def test_acceptance_uses_the_mean_over_all_trial_clusters(metric):
    candidates = propose_candidates(SCENARIO_SPACE, None, 1, 0, Ensemble()).isel(candidate=[0])
    scenario = build_scenario(SHORT_SCENARIO, candidates.quantiles.values[0])
    stream = f"ensemble fit {candidates.candidate.item()}"
    means = compute_policy_means(scenario, "taylor", 18, stream)
    for misfit, expected in [(0.99, True), (-1.01, False)]:
        targets = means | {metric: means[metric] - misfit * MISFIT_UNITS[metric]}
        result = TaylorFit(SHORT_SCENARIO, 0, 18, 1, targets).simulate_candidates(candidates)
        assert result.accepted.item() is expected
        assert result.misfit.sel(target=metric).item() == pytest.approx(misfit)


def simulate_prior_scenarios(scenario_count, taylor_stream, hermite_stream):
    """Return Taylor's and Hermite's values in misfit units, each of shape (scenarios, 3)."""
    values = []
    rng = create_rng(0, taylor_stream)
    for index, quantiles in enumerate(draw_quantiles(rng, scenario_count)):
        scenario = build_scenario(COARSE_SCENARIO, quantiles)
        for policy, stream in (("taylor", taylor_stream), ("hermite", hermite_stream)):
            means = compute_policy_means(scenario, policy, 16, f"{stream} {index}")
            values.append([means[name] / unit for name, unit in MISFIT_UNITS.items()])
    return np.array(values[::2]), np.array(values[1::2])


@pytest.mark.long
def test_intervals_cover_hermite_values_of_scenarios_from_the_prior():
    """Every hidden scenario is fitted to the same candidates, so that hundreds are affordable.

    Over 100 independent scenarios, intervals of 75% coverage reach 85% with probability 0.011.
    """
    min_coverage, min_accepted_count, tolerance = 0.85, 30, 2
    taylor, hermite = simulate_prior_scenarios(600, "fit", "prediction")
    # As in the paper, both of a hidden scenario's values come from the same trials.
    hidden_taylor, hidden_hermite = simulate_prior_scenarios(250, "hidden", "hidden")
    is_accepted = (abs(taylor - hidden_taylor[:, None]) <= tolerance).all(axis=-1)
    is_fitted = is_accepted.sum(axis=1) >= min_accepted_count
    coverage = {}
    for confidence in (0.95, 0.75):
        _, low, high = np.transpose(
            [
                compute_weighted_intervals(hermite, 1.0 * w, confidence)
                for w in is_accepted[is_fitted]
            ]
        )
        expected = hidden_hermite[is_fitted].T
        coverage[confidence] = ((low <= expected) & (expected <= high)).mean(axis=1)
    accepted_count = np.median(is_accepted[is_fitted].sum(axis=1))
    print(f"{is_fitted.sum()} scenarios, median {accepted_count} accepted; coverage: {coverage}")
    assert is_fitted.sum() >= 100
    assert coverage[0.95].min() >= min_coverage > coverage[0.75].min()


@pytest.mark.slow
def test_sampler_predicts_hermite_values_of_hidden_scenario():
    settings = Ensemble(tolerance=2, effective_sample_size=12, candidates=30, generations=10)
    hidden = build_scenario(SHORT_SCENARIO, HIDDEN_QUANTILES)
    targets = compute_policy_means(hidden, "taylor", 6, "hidden")
    fit = TaylorFit(SHORT_SCENARIO, 0, 6, settings.tolerance, targets)
    population = run_generations(REDUCED_SPACE, fit.simulate_candidates, settings)
    predictions = predict_metrics(select_accepted(population), SHORT_SCENARIO, 0, 6)
    ensemble = summarise_ensemble(population, [predictions], 0, Bootstrap(resamples=100))
    for name, expected in compute_policy_means(hidden, "hermite", 6, "hidden").items():
        _, low, high = ensemble.prediction.sel(id=f"hermite_{name}").values
        assert low <= expected <= high, name
    # The fit is informative: the prior gives these lags a probability of 1/3.
    assert ensemble.weight @ (ensemble.parameter_value.sel(parameter="lag") < 0.5) < 1 / 6
    assert_allclose(ensemble.verdict_share.sum("verdict_name"), 1)


def test_summary_weights_scenarios():
    candidates = propose_candidates(SCENARIO_SPACE, None, 1, 0, Ensemble(candidates=8))
    population = TaylorFit(SHORT_SCENARIO, 0, 2, 1000).simulate_candidates(candidates)
    population.weight[:], population.accepted[3] = [1, 1, 8, 100], False
    predictions = predict_metrics(select_accepted(population), SHORT_SCENARIO, 0, 10)
    for policy, rates in [("taylor", 0.5), ("hermite", [0.4, 0.5, 0.56]), ("predicted", 0.5)]:
        predictions.detection_rate.loc[{"policy": policy}] = np.reshape(rates, (-1, 1, 1))
    parts = [predictions.isel(candidate=indices) for indices in ([2], [], [0, 1])]
    ensemble = summarise_ensemble(population, parts, 0, Bootstrap(resamples=100))
    gain = ensemble.sel(id="detection_rises")
    assert_allclose(gain.prediction, [0.06, -0.1, 0.06])
    assert_allclose(gain.verdict_share, [0.8, 0, 0.1, 0.1, 0, 0])
    assert_allclose(ensemble.verdict_share.sel(id="predicted_over_hermite")[0], 0.1)
    assert_allclose([gain.paper_percentile, ensemble.effective_sample_size], [20, 100 / 66])
    assert_allclose(ensemble.posterior.sel(statistic="value"), ensemble.parameter_value[2])
    ranks = np.repeat(stats.rankdata(ensemble.parameter_value, axis=0), [1, 1, 8], axis=0)
    expected = np.corrcoef(np.repeat([1, 2, 3], [1, 1, 8]), ranks[:, : len(PRIOR) - 1].T)[0, 1:]
    assert_allclose(gain.rank_correlation[:-1], expected, atol=1e-12)
