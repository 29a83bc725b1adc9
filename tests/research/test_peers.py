from functools import partial

import numpy as np
import pytest

from nextbar.research.peers import atr, blended_atr, seasonal_atr
from nextbar.timeframes import DAY, HOUR
from nextbar_models import LogReturns, peer_forecasts

PEERS = {"plain": atr, "blended": blended_atr, "seasonal": partial(seasonal_atr, horizon=5)}


def with_ranges(time, ranges):
    prices = np.outer(ranges, [0, 0.5, -0.5, 0.1])
    return LogReturns(time, time, prices, np.zeros(len(time)), np.empty((len(time), 0)))


def sessions(days):
    """The times of seven hourly bars a day from 09:00, on five days a week."""
    dates = np.flatnonzero(np.arange(days) % 7 < 5)
    return (dates[:, None] * DAY + np.arange(9, 16) * HOUR).ravel()


def with_holes_and_a_halt():
    random = np.random.default_rng(0)
    time = sessions(120)
    time = time[random.random(len(time)) > 0.1]
    ranges = random.lognormal(-5, 1, len(time))
    ranges[:3] = ranges[200:260] = 0
    return with_ranges(time, ranges)


@pytest.mark.parametrize("peer", PEERS.values(), ids=PEERS)
def test_later_bars_change_no_earlier_value(peer):
    log_returns = with_holes_and_a_halt()
    whole = peer(log_returns)
    for count in (1, 2, 7, 8, 30, 31, 230, 401):
        np.testing.assert_array_equal(peer(log_returns[:count]), whole[:count])


@pytest.mark.parametrize("peer", PEERS.values(), ids=PEERS)
def test_each_serves_as_the_scales_of_a_peer(peer):
    log_returns = with_holes_and_a_halt()
    scales = peer(log_returns)
    assert (scales > 0).all()
    assert (peer_forecasts(log_returns, 5, scales)[0]["volatility"][-50:] > 0).all()


def test_blended_atr_remembers_2500_bars():
    ranges = np.repeat([0.04, 0.01], 3_000)
    blended = blended_atr(with_ranges(np.arange(len(ranges)) * DAY, ranges))
    halfway = np.sqrt(0.7 * 0.01**2 + 0.3 * (0.04**2 + 0.01**2) / 2)
    assert blended[[2_999, 4_249, -1]] == pytest.approx([0.04, halfway, 0.01], rel=0.01)


@pytest.mark.parametrize("horizon", [1, 3, 20])
def test_seasonal_atr_foresees_a_large_opening_bar_across_pauses(horizon):
    time = sessions(700)
    time = np.delete(time, np.s_[-31:-28])  # one early close does not change what is expected
    ranges = np.where(time % DAY == 9 * HOUR, 0.03, 0.01)
    scales = seasonal_atr(with_ranges(time[:-21], ranges[:-21]), horizon)
    coming = [np.sqrt(np.mean(ranges[row + 1 :][:horizon] ** 2)) for row in range(-28, -21)]
    assert scales[-7:] == pytest.approx(coming, rel=0.02)
