"""The routes that say how the service and its series are doing."""

from collections.abc import Sequence
from typing import Annotated

import orjson
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from nextbar.api.dependencies import SERIES, FeedDep, ServiceDep, StoredFeedDep
from nextbar.api.responses import JSON, errors, json_array, json_response
from nextbar.api.schemas import Liveness, PromotionRow
from nextbar.api.workers import LISTS, METRICS, READINESS
from nextbar.bars import Feed
from nextbar.clock import iso
from nextbar.live.status import Readiness, SeriesStatus, SeriesSummary

router, probes = APIRouter(), APIRouter()

PROMOTIONS_SHOWN = 100
CHUNK_SERIES = 100


@router.get("/v1/series", response_model=list[SeriesStatus | SeriesSummary], responses=errors(422))
async def all_series(
    service: ServiceDep,
    brief: Annotated[bool, Query(description="Only each series' name and state.")] = False,
) -> Response:
    """Each series' state, last error, feasibility, model, and record against the naive forecast."""

    def chunk(feeds: Sequence[Feed]) -> bytes:
        return orjson.dumps(service.statuses(feeds, brief=brief))[1:-1]

    chunks = LISTS.chunks(list(service.feeds.values()), CHUNK_SERIES, chunk)
    return StreamingResponse(json_array(chunks), media_type=JSON)


@router.get(
    f"/v1/series/{SERIES}/promotions",
    response_model=list[PromotionRow],
    responses=errors(404, 422, 503),
)
def promotions(service: ServiceDep, feed: StoredFeedDep) -> Response:
    """The last hundred decisions on newly trained models, newest first."""
    rows = service.promotions(feed, PROMOTIONS_SHOWN)
    return json_response([row._asdict() | {"bar_time": iso(row.bar_time)} for row in rows])


@router.get(f"/v1/series/{SERIES}", response_model=SeriesStatus, responses=errors(404, 422))
async def one_series(service: ServiceDep, feed: FeedDep) -> Response:
    """One entry of /v1/series."""
    return json_response(service.status(feed))


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def metrics(service: ServiceDep) -> Response:
    """For Prometheus."""
    return Response(await METRICS.run(service.scrape), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@probes.get("/healthz", response_model=Liveness, responses={503: {"model": Liveness}})
async def alive(service: ServiceDep) -> Response:
    """Fails only when a restart would help."""
    healthy = service.alive
    return json_response({"alive": healthy, "now": iso(service.clock())}, 200 if healthy else 503)


@probes.get("/readyz", response_model=Readiness, responses={503: {"model": Readiness}})
async def ready(request: Request, service: ServiceDep) -> Response:
    """Fails while no series can get new forecasts. One series' trouble is only a warning."""
    report = await READINESS.run(lambda: service.readiness(causes=request.scope["may_read"]))
    return json_response(report, 200 if report.ready else 503)
