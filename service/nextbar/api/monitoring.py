"""The routes that say how the service and its series are doing."""

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from nextbar.api.routing import SERIES, JSONReply, Routes, feed_of, query_of, service_of
from nextbar.api.schemas import PromotionRow, SeriesQuery
from nextbar.clock import iso
from nextbar.live.service import Service
from nextbar.live.status import (
    Readiness,
    SeriesStatus,
    SeriesSummary,
    readiness,
    series_status,
    series_summary,
)

routes = Routes()

PROMOTIONS_SHOWN = 100


@routes.add("GET", "/v1/series", list[SeriesStatus | SeriesSummary], query=SeriesQuery)
async def all_series(request: Request) -> Response:
    """Each series' state, last error, feasibility, model, and record against the naive forecast."""
    return await run_in_threadpool(_all_series, service_of(request), query_of(request, SeriesQuery))


@routes.add("GET", f"/v1/series/{SERIES}/promotions", list[PromotionRow], refuses=(503,))
async def promotions(request: Request) -> Response:
    """The last hundred decisions on newly trained models, newest first."""
    store = service_of(request).store
    rows = await run_in_threadpool(store.promotions, feed_of(request), PROMOTIONS_SHOWN)
    return JSONReply([row._asdict() | {"bar_time": iso(row.bar_time)} for row in rows])


@routes.add("GET", f"/v1/series/{SERIES}", SeriesStatus)
async def one_series(request: Request) -> Response:
    """One entry of /v1/series."""
    service = service_of(request)
    return JSONReply(series_status(service, service.registry.series[feed_of(request)]))


@routes.add("GET", "/metrics", responses={200: {"content": {"text/plain": {}}}})
async def metrics(request: Request) -> Response:
    """For Prometheus."""
    text = await run_in_threadpool(generate_latest, service_of(request).metrics.registry)
    return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)


@routes.add("GET", "/healthz", dict[str, bool], responses={503: {"model": dict[str, bool]}})
async def alive(request: Request) -> Response:
    """Fails only when a restart would help."""
    stalled = service_of(request).scheduler.stalled
    return JSONReply({"alive": not stalled}, 503 if stalled else 200)


@routes.add("GET", "/readyz", Readiness, responses={503: {"model": Readiness}})
async def ready(request: Request) -> Response:
    """Fails while no series can get new forecasts. One series' trouble is only a warning."""
    report = readiness(service_of(request), causes=request.scope["may_read"])
    return JSONReply(report, 200 if report.ready else 503)


def _all_series(service: Service, query: SeriesQuery) -> Response:
    describe = series_summary if query.brief else series_status
    return JSONReply([describe(service, live) for live in service.registry.series.values()])
