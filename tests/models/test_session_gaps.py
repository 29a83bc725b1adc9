from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from nextbar_models import Forecaster, ModelConfig
from tests.models.markets import DAY, HOUR, market


def sessions(step, start, end, closed=()):
    """Opens of New York's bars from 09:30 to 16:00, on the wall clock."""
    days = pd.bdate_range(start, end).drop(list(closed))
    offsets = pd.to_timedelta([0] if step == DAY else range(34_200, 57_600, step), unit="s")
    return pd.DatetimeIndex(np.add.outer(days.to_numpy(), offsets.to_numpy()).ravel())


def gaps(step, opens):
    time = opens.tz_localize("America/New_York").as_unit("s").asi8
    log_returns = replace(market(len(opens)), time=time, local_time=opens.as_unit("s").asi8)
    return pd.Series(
        Forecaster(ModelConfig(step)).advance(log_returns, None)[:, 0]["gap_seconds"], opens
    )


@pytest.mark.parametrize("step", [60, 120, 300, 1_800, HOUR, DAY])
def test_nights_and_weekends_are_known_after_two_weeks_and_through_summer_time(step):
    opens = sessions(step, "2024-02-19", "2024-03-22")
    true = (-opens.to_series().diff(-1)).dt.total_seconds() - step
    assert gaps(step, opens)["2024-03-04":][:-1].tolist() == true["2024-03-04":][:-1].tolist()


def test_the_time_of_day_stands_in_during_the_first_week():
    predicted = gaps(1_800, sessions(1_800, "2024-01-08", "2024-01-11"))
    assert predicted["2024-01-08 15:30"] == predicted["2024-01-09 15:30"] == 0
    assert predicted["2024-01-10 15:30"] == 17.5 * HOUR


def test_holidays_two_weeks_running_are_not_expected_again():
    predicted = gaps(DAY, sessions(DAY, "2024-12-02", "2025-01-10", ["2024-12-25", "2025-01-01"]))
    assert predicted["2025-01-06":].tolist() == [0, 0, 0, 0, 2 * DAY]


@pytest.mark.parametrize("hole", [range(400, 900), range(3, 9), range(50, 56)])
def test_an_outage_is_not_expected_again(hole):
    opens = pd.date_range("2024-01-01", periods=24 * 50, freq="h")
    assert not gaps(HOUR, opens.delete(hole)).any()
