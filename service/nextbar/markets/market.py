"""A market's zone and hours."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from nextbar.bars import Times
from nextbar.markets.calendars import ALWAYS, FX, FX_LONDON, official_name, sessions_of, zone_of
from nextbar.markets.sessions import SHORTEST_PAUSE, Move, Sessions
from nextbar.markets.zones import Span, check_zone, span_of, to_local
from nextbar.timeframes import WEEK, Timeframe

FITTED_BARS = 2_000  # enough for three weeks of 15m bars, or three days of 2m bars
LEARNED_SECONDS = 4 * WEEK


@dataclass(frozen=True)
class Market:
    """Where and when a symbol trades.

    `calendar` is "24/7", "FX", a name from exchange_calendars, or None if the hours are unknown.
    Methods take bar labels, as in `Bars.time`, and their results never depend on today's date.
    Where the hours are unknown, or a bar lies outside them, the bar is taken to last its full
    length: assuming a later close can delay a bar, but can never leak it.

    `clock_aligned` says that a session's first bar is labelled with the open and cut short, so that
    the others start on the clock: 09:30, 10:00, 11:00. `opens` and `closes` move the
    calendar's usual hours. All three follow from the bars; see `fitted`.
    """

    zone: str = "UTC"
    calendar: str | None = None
    clock_aligned: bool = False
    opens: Move = (0, 0)
    closes: Move = (0, 0)

    def __post_init__(self) -> None:
        check_zone(self.zone)
        if self.calendar is not None:
            object.__setattr__(self, "calendar", official_name(self.calendar))

    def fitted(self, times: Times, timeframe: Timeframe) -> "Market":
        """This market, with the hours and the grid that the latest of these ascending labels show.

        What they do not show stays as it is.
        """
        if self.calendar in (None, ALWAYS) or not timeframe.intraday or len(times) < 2:
            return self
        times = recent(times)[-FITTED_BARS:]
        pauses = np.flatnonzero(np.diff(times) >= timeframe.seconds + SHORTEST_PAUSE)
        market = self._with_hours(times[pauses], times[pauses + 1], timeframe)
        return market.with_grid(times, timeframe)

    def _with_hours(self, lasts: Times, firsts: Times, timeframe: Timeframe) -> "Market":
        """This market, pausing after the bars `lasts` and resuming with `firsts`."""
        if self.calendar is None or not len(lasts):
            return self
        if self.calendar in (FX, FX_LONDON):  # their hours follow two clocks, so no move fits
            weeks = self, replace(self, calendar=FX), replace(self, calendar=FX_LONDON)
            return max(weeks, key=lambda week: (week._following(lasts, timeframe) == firsts).sum())
        given = sessions_of(self.calendar, self.zone, span_of(lasts))
        opens = given.move_shown(given.open, firsts, timeframe.seconds, closing=False)
        closes = given.move_shown(given.close, lasts, timeframe.seconds, closing=True)
        return replace(self, opens=opens or self.opens, closes=closes or self.closes)

    def with_grid(self, times: Times, timeframe: Timeframe) -> "Market":
        """This market, with the grid that the latest of these ascending labels show, if any."""
        times = times[-FITTED_BARS:]
        shown = self._sessions(times).shows_clock_grid(times, timeframe)
        if shown is None or shown == self.clock_aligned:
            return self
        return replace(self, clock_aligned=shown)

    def local_times(self, times: Times, timeframe: Timeframe) -> Times:
        """The labels on the market's wall clock. Daily and weekly labels are so already."""
        return to_local(times, self.zone) if timeframe.intraday else times

    def open_times(self, times: Times, timeframe: Timeframe) -> Times:
        """The instant at which trading starts in each bar."""
        return self._bounds(times, timeframe, following=False)[0]

    def close_times(self, times: Times, timeframe: Timeframe) -> Times:
        """The instant at which each bar closes, which is early before a pause in trading."""
        return self._bounds(times, timeframe, following=False)[1]

    def next_bars(self, times: Times, timeframe: Timeframe) -> tuple[Times, Times]:
        """The instants at which the bar expected to follow each opens and closes."""
        return self._bounds(times, timeframe, following=True)

    def upcoming(self, times: Times, timeframe: Timeframe, count: int) -> Times:
        """[n, count] The labels of the bars that are expected after each."""
        if len(times) == 1:
            return _upcoming_of_one(self, int(times[0]), timeframe, count).copy()
        # Most bars are followed by another of `times`, so few labels have to be looked up.
        labels, successors = [times], [self._following(times, timeframe)]
        for _ in range(count - 1):
            fresh = np.unique(successors[-1])
            fresh = fresh[times[times.searchsorted(fresh).clip(max=len(times) - 1)] != fresh]
            labels.append(fresh)
            successors.append(self._following(fresh, timeframe))
        known, first = np.unique(np.concatenate(labels), return_index=True)
        following = np.concatenate(successors)[first]
        links, rows = known.searchsorted(following), known.searchsorted(times)
        table = np.empty((len(times), count), np.int64)
        for ahead in range(count):
            table[:, ahead], rows = following[rows], links[rows]
        return table

    def expected_times(
        self, times: Times, timeframe: Timeframe, horizons: tuple[int, ...]
    ) -> tuple[Times, Times]:
        """When the bar after each opens, [n], and when so many bars on close, [n, horizons]."""
        if len(times) != 1:
            return _expected_times(self, times, timeframe, horizons)
        opens, closes = _expected_times_of_one(self, int(times[0]), timeframe, horizons)
        return opens.copy(), closes.copy()

    def enclosing(self, times: Times, fine: Timeframe, coarse: Timeframe) -> Times:
        """The label of the coarse bar that each fine bar is part of.

        Intraday bars are counted from the session's open, and weeks from Monday.
        """
        return self._sessions(times).enclosing(times, fine, coarse)

    def close_after(self, instant: int, like: int, timeframe: Timeframe) -> int:
        """The first close of a bar after the instant, on the grid of the bar labelled `like`."""
        return _close_after(self, instant, like, timeframe)

    def trades_at(self, instant: int) -> bool:
        """Whether the market is open then, or may be for all that is known."""
        return _trades_at(self, instant)

    def _sessions(self, times: Times) -> Sessions:
        return _sessions_in(self, span_of(times))

    def timetable(self, span: Span) -> Sessions:
        sessions = sessions_of(self.calendar or ALWAYS, self.zone, span)
        return replace(sessions.moved(self.opens, self.closes), clock_aligned=self.clock_aligned)

    def _following(self, times: Times, timeframe: Timeframe) -> Times:
        return self._sessions(times).following(times, timeframe)

    def _bounds(self, times: Times, timeframe: Timeframe, following: bool) -> tuple[Times, Times]:
        if not 0 < len(times) <= 8:  # one bar, or one for each horizon
            return _bounds(self, times, timeframe, following)
        opens, closes = _bounds_of_few(self, tuple(times.tolist()), timeframe, following)
        return opens.copy(), closes.copy()


def market_of(*, zone: str | None, calendar: str | None) -> Market:
    """The market as a user describes it. The zone defaults to the calendar's, or else to UTC."""
    if zone is None:
        zone = "UTC" if calendar is None else zone_of(official_name(calendar))
    return Market(zone, calendar)


def recent(times: Times) -> Times:
    """As many of the ascending labels as hours are learned from."""
    return times[times.searchsorted(times[-1] - LEARNED_SECONDS) :] if len(times) else times


@lru_cache(maxsize=256)
def _sessions_in(market: Market, span: Span) -> Sessions:
    return market.timetable(span)


def _bounds(
    market: Market, times: Times, timeframe: Timeframe, following: bool
) -> tuple[Times, Times]:
    sessions = market._sessions(times)
    return sessions.bounds(sessions.following(times, timeframe) if following else times, timeframe)


def _expected_times(
    market: Market, times: Times, timeframe: Timeframe, horizons: tuple[int, ...]
) -> tuple[Times, Times]:
    labels = market.upcoming(times, timeframe, horizons[-1])[:, np.array(horizons) - 1]
    opens, closes = _bounds(market, labels.ravel(), timeframe, following=False)
    return opens[:: len(horizons)], closes.reshape(labels.shape)


# The series of one market close together and all ask the same, so single answers are kept.


@lru_cache(maxsize=1024)
def _bounds_of_few(
    market: Market, labels: tuple[int, ...], timeframe: Timeframe, following: bool
) -> tuple[Times, Times]:
    return _bounds(market, np.array(labels), timeframe, following)


@lru_cache(maxsize=1024)
def _expected_times_of_one(
    market: Market, label: int, timeframe: Timeframe, horizons: tuple[int, ...]
) -> tuple[Times, Times]:
    return _expected_times(market, np.array([label]), timeframe, horizons)


@lru_cache(maxsize=16_384)
def _after_one(market: Market, label: int, timeframe: Timeframe) -> int:
    return int(market._following(np.array([label]), timeframe)[0])


@lru_cache(maxsize=1024)
def _upcoming_of_one(market: Market, label: int, timeframe: Timeframe, count: int) -> Times:
    return np.array([[label := _after_one(market, label, timeframe) for _ in range(count)]])


@lru_cache(maxsize=1024)
def _close_after(market: Market, instant: int, like: int, timeframe: Timeframe) -> int:
    times = np.array([instant, like])
    sessions = market._sessions(times)
    label = sessions.closing_after(times[:1], times[1:], timeframe)
    return int(sessions.bounds(label, timeframe)[1][0])


@lru_cache(maxsize=1024)
def _trades_at(market: Market, instant: int) -> bool:
    times = np.array([instant])
    return bool(market._sessions(times).trades_at(times)[0])
