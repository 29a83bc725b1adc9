"""A live series' record of its stops, with the test of their promise."""

from dataclasses import dataclass

from nextbar.promise import ONE_LOOK, Promise, check_promise, watched_chance
from nextbar.timeframes import Timeframe
from nextbar_models import HorizonScores, Record

LEVELS = ("low_q05", "high_q95")
_RECENT_ROWS, _RECENT_OUTCOMES = 500, 50  # about what the recent scores cover


@dataclass(frozen=True)
class StopScores(HorizonScores):
    """One horizon's scores, and whether its 5% levels kept their promise."""

    promises: dict[str, Promise] | None


def stop_scores(
    record: Record, timeframe: Timeframe, horizon: int, *, live: bool, recent: bool
) -> StopScores | None:
    """Recent scores are watched at every bar, so a miss needs more proof there."""
    if (scores := record.horizon_scores(horizon, live=live, recent=recent)) is None:
        return None
    chance, promises = ONE_LOOK, None
    if recent:
        window = max(_RECENT_ROWS, _RECENT_OUTCOMES * horizon)
        chance = watched_chance(timeframe.seconds, window, len(record.horizons))
    if rates := scores.touch_rates:
        promises = {
            level: check_promise(rates[level] * scores.bars, scores.bars, horizon, chance=chance)
            for level in LEVELS
        }
    return StopScores(**vars(scores), promises=promises)


def stops_missed(record: Record, timeframe: Timeframe) -> bool:
    """Whether recent live stops missed their promise at any horizon, which raises the alert."""
    recent = (stop_scores(record, timeframe, n, live=True, recent=True) for n in record.horizons)
    return any(
        promise.missed
        for scores in recent
        if scores
        for promise in (scores.promises or {}).values()
    )
