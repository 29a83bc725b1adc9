import numpy as np

from nextbar_models import Forecaster, Verdict, check
from tests.models.markets import HOURLY, market


def test_pure_noise_is_rarely_called_feasible():
    checks = [check(HOURLY, market(3_000, seed)) for seed in range(60)]
    assert np.mean([found.returns.feasible for found in checks]) <= 0.05
    assert np.mean([found.height.feasible for found in checks]) <= 0.05
    assert checks[0].smallest_hidden_returns is checks[0].smallest_hidden_height is None


def test_an_autocorrelation_of_a_quarter_is_found():
    checks = [check(HOURLY, market(5_000, seed, autocorrelation=0.25)) for seed in range(20)]
    assert all(found.returns.feasible and found.returns.confidence > 0.9 for found in checks)
    assert 1 - 0.25**2 < np.mean([found.returns.error_ratio for found in checks]) < 0.97
    assert np.median([found.smallest_hidden_returns for found in checks]) <= 2


def test_a_faint_autocorrelation_is_usually_found():
    checks = [check(HOURLY, market(5_000, seed, autocorrelation=0.1)) for seed in range(30)]
    found = [checked.returns for checked in checks if checked.returns.feasible]
    assert len(found) >= 20
    assert all(verdict.error_ratio < 1 and verdict.confidence > 0.5 for verdict in found)


def test_clustered_volatility_makes_height_feasible_but_not_return():
    found = check(HOURLY, market(2_000, clustering=0.4))
    assert found.height.feasible
    assert not found.returns.feasible


def test_the_check_gives_the_verdict_that_the_service_would():
    log_returns, forecaster = market(3_000, autocorrelation=0.3), Forecaster(HOURLY)
    last = forecaster.advance(log_returns, None)[:, 0][-1]
    served, found = forecaster.verdicts(), check(HOURLY, log_returns)
    assert (found.returns, found.height) == (served.returns, served.height)
    assert (last["return_feasible"], last["height_feasible"]) == (True, False)


def test_the_verdict_lapses_with_the_pattern():
    log_returns = market(10_000, autocorrelation=np.where(np.arange(10_000) < 3_000, 0.3, 0))
    feasible = Forecaster(HOURLY).advance(log_returns, None)[:, 0]["return_feasible"]
    assert feasible[3_000]
    assert not feasible[-1]


def test_too_few_bars_give_no_figures():
    assert check(HOURLY, market(30)).returns == Verdict(False, None, None, 0)
