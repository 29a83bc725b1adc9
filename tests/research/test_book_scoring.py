import json

import numpy as np
import pandas as pd
import pytest

import nextbar
from nextbar.research.evaluate import evaluate_basket
from nextbar.sources.simulated import simulated_bars
from tests.library.test_replay_basket import frame
from tests.support.datasets import dataset


def test_a_books_scores_are_those_of_the_librarys_matrices_and_of_riskmetrics():
    frames = {name: frame(620, seed) for seed, name in enumerate("AB")}
    result = nextbar.evaluate(frames, horizon=5)
    matrices = nextbar.covariance(frames, horizon=5, live_from="2100-01-01")
    returns = np.log(pd.DataFrame({name: bars["close"] for name, bars in frames.items()})).diff()
    ratios = []
    sample = result.basket["A"].sample
    for row in sample.rows[sample.compared]:
        matrix = matrices.loc[returns.index[row]].to_numpy()
        sizes = matrix.diagonal() ** -0.5
        squares = (returns @ sizes) ** 2
        forecasts = sizes @ matrix @ sizes, 5 * squares.ewm(alpha=0.06).mean().iloc[row]
        ratios.append(squares.iloc[row + 1 : row + 6].sum() / np.array(forecasts))
    book, losses = result.book, np.mean(ratios - np.log(ratios) - 1, axis=0)
    realised = np.sqrt(np.mean(ratios, axis=0))
    assert [book.realised_ours, book.realised_theirs] == pytest.approx(realised, 1e-4)
    assert [book.ours, book.theirs] == pytest.approx(losses, 1e-4)
    assert book.low < losses[0] / losses[1] < book.high
    assert json.loads(result.to_json())["book"] == book._asdict()
    assert all("RiskMetrics" in text for text in (result.summary(), result.to_html()))


def test_series_that_share_no_bars_make_no_book():
    bars = simulated_bars(1_040)
    result = evaluate_basket({"A": dataset(bars[:520]), "B": dataset(bars[520:])}, horizon=1)
    assert result.book is None
    assert "No covariance is scored" in result.summary()
