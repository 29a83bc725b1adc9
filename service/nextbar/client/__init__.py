"""A client for bots. It needs only httpx and, for tables, pandas: no numba, and no server.

with Client("http://127.0.0.1:8000") as service:
    row = service.latest("SPY", "1h")
"""

from nextbar.client.client import Client, ServiceError
from nextbar.client.frames import join
from nextbar.client.row import Row

__all__ = ["Client", "Row", "ServiceError", "join"]
