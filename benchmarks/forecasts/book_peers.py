"""The standard covariance models. Each takes returns at shared times, and the rows to forecast at.

They give one matrix for each of those rows, of the `HORIZON` returns after it.
"""

import numpy as np
from arch import arch_model
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.signal import lfilter
from sklearn.covariance import ledoit_wolf

from nextbar.bars import Float64s

HORIZON = 20
REFIT_BARS = 500
Indices = NDArray[np.intp]


def riskmetrics(returns: Float64s, rows: Indices, decay: float = 0.94) -> Float64s:
    weights = (decay ** np.arange(row, -1, -1) for row in rows)
    return HORIZON * np.array(
        [(returns[: len(w)].T * w) @ returns[: len(w)] / w.sum() for w in weights]
    )


def blend(returns: Float64s, rows: Indices) -> Float64s:
    return (riskmetrics(returns, rows) + riskmetrics(returns, rows, 1 - 1 / 400)) / 2


def shrunk(returns: Float64s, rows: Indices) -> Float64s:
    windows = (returns[row - 249 : row + 1] for row in rows)
    return HORIZON * np.array([ledoit_wolf(one, assume_centered=True)[0] for one in windows])


def dcc_garch(returns: Float64s, rows: Indices) -> Float64s:
    """Fitted again every `REFIT_BARS`, on the returns until then."""
    periods = (rows - rows[0]) // REFIT_BARS
    return np.concatenate([_dcc(returns, rows[periods == n]) for n in np.unique(periods)])


def _dcc(returns: Float64s, rows: Indices) -> Float64s:
    returns, known = returns[: rows[-1] + 1], rows[0] + 1
    variances = np.stack([_garch(column, known) for column in returns.T], axis=-1)
    residuals = returns / np.sqrt(np.vstack([variances[:1, 0], variances[:-1, 0]]))
    products = residuals[:, :, None] * residuals[:, None, :]
    mean = products[:known].mean(axis=0)
    news, persistence = _fitted(residuals[:known])
    now = _recursion(products, mean, news, persistence)[rows]
    ahead = mean + (now - mean)[:, None] * persistence ** np.arange(HORIZON)[:, None, None]
    scales = np.sqrt(variances[rows] / np.einsum("thii->thi", ahead))
    return np.asarray(np.einsum("thij,thi,thj->tij", ahead, scales, scales))


def _garch(returns: Float64s, known: int) -> Float64s:
    """Row t has the variances of the `HORIZON` returns after it."""
    unit = returns[:known].std()
    model = arch_model(returns / unit, mean="Zero", rescale=False)
    fit = model.fit(last_obs=int(known), disp="off", show_warning=False)
    omega, alpha, beta = fit.params
    ahead = [lfilter([1], [1, -beta], omega + alpha * (returns / unit) ** 2, zi=[beta])[0]]
    for _ in range(HORIZON - 1):
        ahead.append(omega + (alpha + beta) * ahead[-1])
    return np.asarray(np.column_stack(ahead) * unit**2)


def _recursion(products: Float64s, mean: Float64s, news: float, persistence: float) -> Float64s:
    """Row t is for the return after it."""
    return np.asarray(mean + lfilter([news], [1, news - persistence], products - mean, axis=0))


def _fitted(residuals: Float64s) -> tuple[float, float]:
    """By the composite likelihood of neighbouring pairs."""
    x, y = residuals[:, :-1], residuals[:, 1:]
    products = np.stack([x * x, y * y, x * y], axis=1)
    xx, yy, xy = products[1:].swapaxes(0, 1)

    def loss(point: Float64s) -> float:
        q = _recursion(products, products.mean(axis=0), point[0], point[1])[:-1]
        rho = q[:, 2] / np.sqrt(q[:, 0] * q[:, 1])
        return float(np.mean(np.log(1 - rho**2) + (xx + yy - 2 * rho * xy) / (1 - rho**2)))

    news, persistence = minimize(loss, [0.02, 0.97], bounds=[(0, 0.2), (0.5, 0.999)]).x
    return news, persistence


PEERS = {
    "RiskMetrics": riskmetrics,
    "Blend": blend,
    "Ledoit-Wolf": shrunk,
    "DCC-GARCH": dcc_garch,
}
