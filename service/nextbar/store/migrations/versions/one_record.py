"""Keep the totals of the next bar and of every horizon in one record.

Only the totals are carried over, since only they count rows that may have been pruned. A series
whose record holds nothing else is rebuilt, which makes its recent sums and waiting forecasts anew.
The layouts are spelled out here, so that this revision does not change with the models.

Each series' position is brought up to date too; see `_converted_cursor`.
"""

from contextlib import suppress
from typing import Any

import numpy as np
import orjson
import sqlalchemy as sa
from alembic import op
from numpy.typing import NDArray

from nextbar.store.records import Checksummed

revision = "6"
down_revision = "5"

_HORIZON_SUMS, _SUMS = 24, 43
_TOTALS = np.dtype([("horizon", "<i8"), ("rows", "<i8"), ("sums", "<f8", (2, 2, _SUMS))])
"""The sums are overall and then pruned, each for replay and then live rows."""


def upgrade() -> None:
    states = sa.table(
        "states", sa.column("feed_id"), sa.column("cursor"), sa.column("record", sa.LargeBinary)
    )
    feeds = sa.table("feeds", *map(sa.column, ("id", "source", "symbol", "timeframe")))
    is_fx_week = sa.and_(
        feeds.c.source == "yahoo", feeds.c.symbol.endswith("=X"), feeds.c.timeframe == "1wk"
    )
    connection = op.get_bind()
    fx_weeks = set(connection.scalars(sa.select(feeds.c.id).where(is_fx_week)))
    for feed_id in connection.scalars(sa.select(states.c.feed_id)).all():
        chosen = states.c.feed_id == feed_id
        # SQLite lets a damaged cell be of any type.
        old = connection.scalar(sa.select(sa.cast(states.c.record, sa.LargeBinary)).where(chosen))
        with suppress(ValueError):  # the service reports a damaged record, and rebuilds it
            record = Checksummed.of(_converted(Checksummed(old or b"").open()))
            connection.execute(states.update().where(chosen).values(record=record))
        text = connection.scalar(sa.select(states.c.cursor).where(chosen))
        with suppress(ValueError, TypeError, AttributeError, KeyError):  # as for a damaged record
            if cursor := _converted_cursor(orjson.loads(text), fx_week=feed_id in fx_weeks):
                connection.execute(states.update().where(chosen).values(cursor=cursor))


def _converted_cursor(old: dict[str, Any], *, fx_week: bool) -> str | None:
    """Keeps only the declared delays, and marks unsound weeks. Gives None if nothing changes."""
    new = dict(old)
    if arrivals := old.get("arrivals"):
        del new["arrivals"]
        delays = {feed: known["delay"] for feed, known in arrivals.items()}
        new["delays"] = {feed: delay for feed, delay in delays.items() if delay is not None}
    if fx_week and not old.get("markets"):
        # Format 1, which kept no markets here, summed these weeks from Yahoo's faulty FX days.
        new["revisions"] = old.get("revisions", {}) | {"unsound_through": old["bar_time"]}
    return None if new == old else orjson.dumps(new).decode()


def _converted(old: bytes) -> bytes:
    """The old bytes are the next bar's record, and then one for each horizon."""
    version, waiting = np.frombuffer(old, "<i8", 2).tolist()
    if version not in (1, 2):
        raise ValueError("not a record")
    # After the waiting forecast come 2 rows of overall sums, 20 of recent ones and 2 of pruned
    # ones. Version 1 had no pruned sums, and none of outliers.
    table = _read(old, 176, *((22, 13) if version == 1 else (24, 17)))
    at, sums = 176 + table.nbytes, np.zeros((24, 17))
    sums[: len(table), : table.shape[1]] = table

    totals = {1: np.zeros((), _TOTALS)}
    while at < len(old):
        version, horizon = np.frombuffer(old, "<i8", 2, at).tolist()
        if version != 1 or horizon < 1:
            raise ValueError("not a horizon's record")
        # ATR's state precedes the sums. Recent sums, waiting forecasts and the last bars follow.
        of_horizon = _read(old, at + 584, 2, 2, _HORIZON_SUMS)
        issued = np.frombuffer(old, "u1", 112 * horizon, at + 2_312)[104::112]
        totals[horizon] = np.zeros((), _TOTALS)
        totals[horizon]["horizon"] = horizon
        totals[horizon]["rows"] = of_horizon[0, :, :2].sum() + np.count_nonzero(issued)
        totals[horizon]["sums"][..., :_HORIZON_SUMS] = of_horizon
        at += 2_312 + 152 * horizon

    totals[1]["horizon"], totals[1]["rows"] = 1, sums[:2, :2].sum() + waiting
    totals[1]["sums"][..., _HORIZON_SUMS:] = _next_bar(np.stack([sums[:2], sums[22:]]))
    header = np.array([3, len(totals), _SUMS], "<i8")
    return b"".join(part.tobytes() for part in (header, *totals.values()))


def _read(old: bytes, at: int, *shape: int) -> NDArray[np.float64]:
    return np.frombuffer(old, "<f8", int(np.prod(shape)), at).reshape(shape)


def _next_bar(sums: NDArray[np.float64]) -> NDArray[np.float64]:
    """The same sums in their new order, with the outliers taken out of each loss."""

    def loss(at: int) -> list[Any]:
        ours, naive, our_outliers, naive_outliers = (sums[..., at + k] for k in (0, 1, 11, 12))
        return [ours, ours - our_outliers, naive - naive_outliers, our_outliers, naive_outliers]

    counts, direction = sums[..., [0, 1, 6, 7]], sums[..., 8:13]
    return np.dstack([counts, *loss(2), *loss(4), direction])
