"""Logs go to standard error, as text or as one JSON object a line."""

import json
import logging
import time
from typing import Literal

from nextbar.clock import iso

# They narrate their routine work, and what goes wrong in them we report in our own words.
_QUIET = {
    "alembic": logging.WARNING,
    "apscheduler": logging.ERROR,
    "distributed": logging.ERROR,
    "httpx": logging.WARNING,
    "uvicorn": logging.WARNING,
    "yfinance": logging.CRITICAL,
}


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return json.dumps(
            {
                "time": iso(record.created),
                "level": record.levelname.lower(),
                "logger": record.name,
                "message": super().format(record),
            }
        )


def start_logging(form: Literal["text", "json", "plain"]) -> None:
    text = logging.Formatter("%(asctime)s %(levelname)-7s %(message)s", "%Y-%m-%dT%H:%M:%SZ")
    text.converter = time.gmtime
    handler = logging.StreamHandler()
    handler.setFormatter({"json": _Json(), "text": text, "plain": logging.Formatter()}[form])
    logging.basicConfig(level=logging.INFO, handlers=[handler], force=True)
    logging.captureWarnings(capture=True)
    for name, level in _QUIET.items():
        logging.getLogger(name).setLevel(level)
