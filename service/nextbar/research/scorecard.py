"""A replay's scores in words."""

from collections.abc import Sequence

from nextbar.engine import Step


def scorecard(steps: Sequence[Step], cost: float) -> dict[str, str]:
    scores = steps[-1].state.record.scores(live=False, recent=False)
    decisions = [promotion.promoted for step in steps for promotion in step.promotions]
    if scores is None or not scores.bars:
        return {"Forecasts scored": "none: no forecast has met its bar"}
    unscored = (
        f" ({scores.unscored:,} more met a pause or a gap instead)" if scores.unscored else ""
    )
    signals = f"{scores.signals:,} at a cost of {cost * 1e4:g} bp"
    if scores.signal_return is not None:
        signals += f"; their log returns add up to {scores.signal_return:+.2%} after costs"
    return {
        "Forecasts scored": f"{scores.bars:,}{unscored}",
        "Quantile loss": _against_naive(scores.quantile_loss, scores.quantile_loss_ratio),
        "Height error": _against_naive(scores.height_error, scores.height_error_ratio),
        "Coverage, q10 to q90": f"{_shown(scores.coverage, '.1%')} (80% is right)",
        "Brier score of p_up": f"{_shown(scores.brier, '.4f')} (a coin gets 0.2500)",
        "Hit rate": (
            f"{_shown(scores.hit_rate, '.1%')} (95% interval:"
            f" {_shown(scores.hit_rate_low, '.1%')} to {_shown(scores.hit_rate_high, '.1%')})"
        ),
        "Signals": signals,
        "Models promoted": f"{sum(decisions):,} of {len(decisions):,}",
    }


def _against_naive(error: float | None, ratio: float | None) -> str:
    return f"{_shown(error, '.6f')} ({_shown(ratio, '.3f')} of the naive forecast's)"


def _shown(value: float | None, form: str) -> str:
    return "unknown" if value is None else format(value, form)
