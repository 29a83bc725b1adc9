"""The routes that add series to the watchlist and take them off."""

from typing import Any

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import TypeAdapter, ValidationError

from nextbar.api.dependencies import SERIES, ServiceDep, limited_body
from nextbar.api.responses import JSON, errors, json_response
from nextbar.live.status import SeriesStatus

router = APIRouter(prefix=f"/v1/series/{SERIES}", responses=errors(409, 422, 503))

MAX_BODY_BYTES = 2**16

_KEYS = TypeAdapter(dict[str, Any])
_BODY = {
    "type": "object",
    "description": "The keys of [[series]], but for `path`.",
    "examples": [{"source": "push", "calendar": "24/7", "horizons": [1, 24]}],
}


@router.put(
    "",
    response_model=SeriesStatus,
    responses=errors(404, 413),
    openapi_extra={"requestBody": {"required": True, "content": {JSON: {"schema": _BODY}}}},
)
async def add_series(
    request: Request, service: ServiceDep, symbol: str, timeframe: str
) -> Response:
    """Adds or changes a series, and gives its state. It outlasts a restart and a reload."""
    try:
        keys = _KEYS.validate_json(await limited_body(request, MAX_BODY_BYTES))
    except ValidationError:
        raise HTTPException(422, 'expected a JSON object, such as {"source": "push"}') from None
    return json_response(await run_in_threadpool(service.add_series, symbol, timeframe, keys))


@router.delete("", response_model=dict[str, bool], responses=errors(404))
def remove_series(service: ServiceDep, symbol: str, timeframe: str) -> Response:
    """Stops following a series. Its history stays readable."""
    if not service.remove_series(symbol, timeframe):
        raise HTTPException(404, f"{symbol} {timeframe} is not followed; /v1/series lists what is")
    return json_response({"removed": True})
