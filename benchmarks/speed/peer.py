"""The usual way to serve a row: an async FastAPI route on uvicorn that returns a pydantic model."""

import sys

import uvicorn
from fastapi import FastAPI

from nextbar.api.schemas import Row

app = FastAPI()
rows = {(row.symbol, row.timeframe): row for row in [Row.model_validate_json(sys.argv[2])]}


@app.get("/v1/forecasts/{symbol}/{timeframe}")
async def latest(symbol: str, timeframe: str) -> Row:
    return rows[symbol, timeframe]


uvicorn.run(app, port=int(sys.argv[1]), log_level="warning", access_log=False)
