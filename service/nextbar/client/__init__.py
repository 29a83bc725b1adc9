"""A client for bots. It needs only httpx, with numpy for stops and sizes and pandas for tables.

with Client("http://127.0.0.1:8000") as service:
    row = service.latest("SPY", "1h", horizon=20)
    stop, size = row.stop_price(0.05), row.position_size(0.01)
"""

from nextbar.client.client import Client, ServiceError
from nextbar.client.frames import join
from nextbar.client.portfolio import Portfolio
from nextbar.client.risk import Risk
from nextbar.client.row import Row

__all__ = ["Client", "Portfolio", "Risk", "Row", "ServiceError", "join"]
