"""Calls the service."""

import json
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import islice
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import quote

import httpx

from nextbar.client.frames import Candles, as_bars, bars_frame, history_frame
from nextbar.client.row import Row
from nextbar.errors import NextbarError
from nextbar.system.hosts import is_loopback

if TYPE_CHECKING:
    import pandas as pd

BATCH_ROWS = 10_000
SILENT_SECONDS = 45  # the stream pings every 15, so it has died
LONGEST_PAUSE_SECONDS = 10


class ServiceError(NextbarError):
    """A failed request. `status` is the HTTP status, or None if there was no reply."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status

    @property
    def passing(self) -> bool:
        """Whether the same request may succeed later."""
        return self.status is None or self.status == 429 or self.status >= 500


class Client:
    """An HTTP client. `url` defaults to NEXTBAR_URL or this machine, `token` to NEXTBAR_TOKEN.

    Wherever rows are given, `horizon` is how many bars they describe.
    """

    def __init__(
        self, url: str | None = None, token: str | None = None, timeout: float = 60
    ) -> None:
        token = (token or os.environ.get("NEXTBAR_TOKEN", "")).strip()
        if not (token.isascii() and token.isprintable()):
            raise NextbarError("the token holds characters that a header cannot")
        self._timeout = timeout
        try:
            address = httpx.URL(url or os.environ.get("NEXTBAR_URL") or "http://127.0.0.1:8000")
            self._http = httpx.Client(
                base_url=address,
                trust_env=not is_loopback(address.host),  # or a proxy would see the token
                headers={"Authorization": f"Bearer {token}"} if token else {},
                timeout=timeout,
            )
        except httpx.InvalidURL as error:
            raise NextbarError(f"{error}; a URL looks like http://127.0.0.1:8000") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def latest(
        self,
        symbol: str,
        timeframe: str,
        *,
        horizon: int = 1,
        after: datetime | str | None = None,
        wait: float = 0,
    ) -> Row | None:
        """The latest row, or None while there is none.

        With `after`, a `bar_time`, it waits up to `wait` seconds for a newer row, or gives None.
        """
        path = f"v1/forecasts/{_name(symbol, timeframe)}"
        seen = datetime.fromisoformat(after) if isinstance(after, str) else after
        seen = seen and seen.replace(tzinfo=seen.tzinfo or UTC)
        query = _query(horizon, after=seen, wait=wait)
        try:
            reply = self._send(path, query, timeout=self._timeout + wait)
        except ServiceError as error:
            if error.status == 503:
                return None
            raise
        row = Row.from_json(reply.json())
        return None if seen and row.bar_time <= seen else row

    def forecasts(self, *, horizon: int = 1) -> list[Row]:
        """The latest row of every series that has one for the horizon."""
        return [Row.from_json(row) for row in self._send("v1/forecasts", _query(horizon)).json()]

    def covariance(
        self, symbols: Iterable[str] | None, timeframe: str, horizon: int = 20
    ) -> "pd.DataFrame":
        """The covariance of the symbols' log returns over the horizon, by symbol on both axes.

        None stands for all on the timeframe that have a forecast. An expired row is an error.
        """
        import pandas as pd

        names = [] if symbols is None else list(symbols)
        if isinstance(symbols, str) or not (names or symbols is None):
            raise NextbarError(f"`symbols` must be a list of one or more, or None, not {symbols!r}")
        query = {"symbol": names, "timeframe": timeframe, "horizon": horizon}
        reply = self._send("v1/covariance", query).json()
        if reply["status"] != "ok":
            raise NextbarError(f"there is no current covariance: {reply['detail']}")
        return pd.DataFrame(reply["covariance"], reply["symbols"], reply["symbols"])

    def series(self) -> list[dict[str, Any]]:
        """Each series' state and record."""
        return list(self._send("v1/series").json())

    def history(
        self,
        symbol: str,
        timeframe: str,
        start: datetime | str | None = None,
        end: datetime | str | None = None,
        *,
        horizon: int = 1,
    ) -> "pd.DataFrame":
        """All rows as issued with a `bar_time` from `start` to `end`, both included."""
        path = f"v1/forecasts/{_name(symbol, timeframe)}/history"
        rows = self._rows(path, _query(horizon, start=start, end=end, limit=BATCH_ROWS))
        return history_frame(list(rows))

    def bars(
        self,
        symbol: str,
        timeframe: str,
        limit: int | None = None,
        *,
        start: datetime | str | None = None,
        end: datetime | str | None = None,
    ) -> "pd.DataFrame":
        """Stored bars, indexed by their open: the newest `limit`, by default and at most 10,000.

        With `start` or `end`, both included, it gives all of that span, or its first `limit`.
        """
        page = limit or BATCH_ROWS
        query = _query(start=start, end=end, limit=min(page, BATCH_ROWS) if start or end else page)
        rows = self._rows(f"v1/bars/{_name(symbol, timeframe)}", query)
        return bars_frame(list(islice(rows, limit)))

    def push(
        self,
        symbol: str,
        timeframe: str,
        bars: Candles,
        *,
        features: Sequence[str] = (),
        horizon: int = 1,
        replace: bool = False,
    ) -> Row | None:
        """Sends closed bars, oldest first, and gives the latest row if there is one yet.

        `bars` is a DataFrame, a list of dicts, or ccxt's list of candles. `features` names the
        frame's columns, or the cells after a candle's volume, that are sent along.
        Bars that contradict many stored ones need `replace`. Each batch is stored all or none.
        A batch has 10,000 bars, and is halved for as long as the service finds it too large.
        """
        path = f"v1/bars/{_name(symbol, timeframe)}"
        query = _query(horizon, replace=replace and "true")
        rows = as_bars(bars, features)
        # Batches that replace share a bar, so that no stored bar lies between their spans.
        start, size, shared = 0, BATCH_ROWS, int(replace)
        while True:
            batch = rows[start : start + size]
            body = json.dumps(batch, default=str)
            try:
                latest = self._send(path, query, method="POST", body=body).json()
            except ServiceError as error:
                size = (len(batch) + 1) // 2
                if error.status != 413 or size <= shared or size == len(batch):
                    raise
                continue
            if start + size >= len(rows):
                return Row.from_json(latest) if latest else None
            start += size - shared

    def delete_bars(
        self, symbol: str, timeframe: str, start: datetime | str, end: datetime | str
    ) -> int:
        """Deletes a push series' bars from `start` to `end`, both included, and gives how many."""
        path = f"v1/bars/{_name(symbol, timeframe)}"
        reply = self._send(path, _query(start=start, end=end), method="DELETE")
        return int(reply.json()["deleted"])

    def add_series(self, symbol: str, timeframe: str, **settings: Any) -> dict[str, Any]:
        """Adds or changes a series, with the keys of `[[series]]`, and gives its state."""
        path = f"v1/series/{_name(symbol, timeframe)}"
        state: dict[str, Any] = self._send(path, method="PUT", body=json.dumps(settings)).json()
        return state

    def remove_series(self, symbol: str, timeframe: str) -> None:
        """Stops following a series that was added. Its history stays readable."""
        self._send(f"v1/series/{_name(symbol, timeframe)}", method="DELETE")

    def stream(self, *series: tuple[str, str], horizon: int = 1) -> Iterator[Row]:
        """Each new row of these (symbol, timeframe) pairs, or of all. It reconnects for ever.

        No row is lost or repeated across a reconnection. One that has run out meanwhile comes
        with `status` "expired" and no signal.
        """
        names = [f"{symbol}/{timeframe}" for symbol, timeframe in series]
        query = {"series": names, **_query(horizon)}
        resume: dict[str, str] = {}
        pause = 0.1
        while True:
            try:
                for event in self._events(query, resume):
                    resume, pause = {"Last-Event-ID": event["id"]}, 0.1
                    if "data" in event:
                        yield Row.from_json(json.loads(event["data"]))
            except ServiceError as error:
                if not error.passing:
                    raise
            time.sleep(pause)
            pause = min(2 * pause, LONGEST_PAUSE_SECONDS)

    def _rows(self, path: str, query: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        """The rows of every page."""
        while True:
            reply = self._send(path, query)
            yield from reply.json()
            if "next" not in reply.links:
                return
            # Only the query is followed, so the token goes to no other host.
            query = httpx.URL(reply.links["next"]["url"]).params

    def _events(
        self, query: Mapping[str, Any], headers: dict[str, str]
    ) -> Iterator[dict[str, str]]:
        try:
            with self._http.stream(
                "GET", "v1/stream", params=query, headers=headers, timeout=SILENT_SECONDS
            ) as reply:
                event: dict[str, str] = {}
                for line in _checked(reply).iter_lines():
                    name, _, value = line.partition(": ")
                    event[name] = value
                    if not line:  # only now is the event known to be whole
                        yield from [event] if "id" in event else []
                        event = {}
        except httpx.TransportError as error:
            raise self._unreachable(error) from error

    def _send(
        self,
        path: str,
        query: Mapping[str, Any] | None = None,
        *,
        method: str = "GET",
        body: str | None = None,
        timeout: float | None = None,
    ) -> httpx.Response:
        timeout = timeout or self._timeout
        try:
            reply = self._http.request(method, path, params=query, content=body, timeout=timeout)
        except httpx.TransportError as error:
            raise self._unreachable(error) from error
        if "json" not in _checked(reply).headers.get("content-type", ""):
            raise ServiceError("what answers at that URL is not nextbar", reply.status_code)
        return reply

    def _unreachable(self, error: httpx.TransportError) -> ServiceError:
        address = self._http.base_url.copy_with(userinfo=b"")
        return ServiceError(f"cannot reach nextbar at {address} ({error}); is it running?")


def _checked(reply: httpx.Response) -> httpx.Response:
    if reply.is_success:
        return reply
    reply.read()
    try:
        detail = reply.json()["detail"]
    except (ValueError, LookupError, TypeError):
        detail = reply.reason_phrase
    raise ServiceError(f"nextbar answered {reply.status_code}: {detail}", reply.status_code)


def _name(symbol: str, timeframe: str) -> str:
    return f"{quote(symbol, safe='')}/{quote(timeframe, safe='')}"


def _query(horizon: int = 1, **values: object) -> dict[str, str]:
    """Defaults are left out, since the service answers a plain query fastest."""
    query = {name: str(value) for name, value in values.items() if value}
    return query if horizon == 1 else query | {"horizon": str(horizon)}
