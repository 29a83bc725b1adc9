from prometheus_client.parser import text_string_to_metric_families

from nextbar.sources.simulated import simulated_bars
from nextbar.timeframes import HOUR

BARS = simulated_bars(400)


def samples(served):
    families = text_string_to_metric_families(served.http.get("/metrics").text)
    return [sample for family in families for sample in family.samples]


def metric(served, name, **labels):
    found = [
        s.value for s in samples(served) if s.name == name and labels.items() <= s.labels.items()
    ]
    return found[0] if found else None


def test_metrics_move_with_forecasts_and_ages_with_the_clock(served):
    assert metric(served, "nextbar_forecast_height", symbol="X") is None
    served.push(BARS[:399])
    row = served.push(BARS[399:], delay=7).json()
    assert metric(served, "nextbar_forecasts_total", origin="live") == 2
    assert metric(served, "nextbar_forecasts_total", origin="replay") == 349
    assert metric(served, "nextbar_forecast_delay_seconds_sum", timeframe="1h") == 7
    assert metric(served, "nextbar_promotions_total", decision="promoted") == 1
    assert metric(served, "nextbar_forecast_height", symbol="X") == row["expected_height"]
    assert metric(served, "nextbar_scored_bars", symbol="X", book="live") == 1
    held = served.http.get("/v1/forecasts/X/1h?horizon=5").json()
    for name, field in (("stop", "low_q05"), ("target", "high_q95"), ("volatility", "volatility")):
        assert metric(served, f"nextbar_forecast_{name}", symbol="X", horizon="5") == held[field]
    scores = served.http.get("/v1/series/X/1h").json()["horizon_records"][1]["replay"]["recent"]
    labels = {"symbol": "X", "horizon": "5", "book": "replay"}
    assert metric(served, "nextbar_disjoint_outcomes", **labels) == 346 / 5
    assert metric(served, "nextbar_stop_loss_ratio", **labels) == scores["stop_loss_ratio"]
    touched = metric(served, "nextbar_touch_ratio", level="low_q05", **labels)
    assert touched == scores["touch_rates"]["low_q05"]
    served.service.clock.now += HOUR
    assert metric(served, "nextbar_bar_age_seconds", symbol="X") == HOUR + 7
    assert metric(served, "nextbar_forecast_expired", symbol="X") == 1
    assert metric(served, "nextbar_forecast_height", symbol="X") is None
    assert metric(served, "nextbar_forecast_stop", symbol="X") is None


def test_labels_come_from_the_configuration_never_from_a_request(served):
    served.http.get("/v1/forecasts/UNHEARD/1h")
    served.http.request("PURGE", "/UNHEARD")
    values = {value for sample in samples(served) for value in sample.labels.values()}
    assert not values & {"UNHEARD", "/UNHEARD", "PURGE"}
    assert "=1+1,\"<b>';--" in values
    assert metric(served, "nextbar_http_request_seconds_count", route="latest", status="404") == 1


def test_a_series_shows_its_state_model_feasibility_and_record(served):
    row = served.push(BARS).json()
    status, idle, *_ = served.http.get("/v1/series").json()
    assert status == served.http.get("/v1/series/X/1h").json()
    assert (status["state"], status["bars"], status["model"]) == ("ok", 400, row["model"])
    assert status["feasibility"]["height"]["feasible"] == row["height_feasible"]
    assert status["record"]["replay"]["overall"]["bars"] == 350
    assert status["record"]["live"]["overall"] is None
    assert (idle["state"], idle["record"], idle["feasibility"]) == ("warming_up", None, None)
    (decision,) = served.http.get("/v1/series/X/1h/promotions").json()
    assert (decision["model"], decision["promoted"]) == (row["model"], True)


def test_a_symbol_stays_text_in_the_metrics(served):
    symbol = 'A"} 1 {B'
    served.service.add_series(symbol, "1h", {"source": "push"})
    assert metric(served, "nextbar_series_failing", symbol=symbol) == 0
