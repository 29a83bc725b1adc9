"""A Dask cluster as a plain executor."""

import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from importlib.util import find_spec
from typing import Any, ParamSpec, TypeVar

from nextbar.errors import NextbarError

P = ParamSpec("P")
T = TypeVar("T")

CONNECT_SECONDS = 10


class Cluster(Executor):
    """Connects when needed, so the service starts while the cluster is down and outlives it."""

    def __init__(self, address: str) -> None:
        if find_spec("distributed") is None:
            raise NextbarError("dask_address needs the extra: install nextbar[dask]")
        self._address = address
        self._client: Any = None
        self._lock = threading.Lock()

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        import distributed

        with self._lock:
            if self._client is None or self._client.status != "running":
                self.shutdown()
                self._client = distributed.Client(  # type: ignore[no-untyped-call]
                    self._address, timeout=CONNECT_SECONDS, set_as_default=False
                )
            future: Future[T] = self._client.get_executor(pure=False).submit(fn, *args, **kwargs)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        if self._client is not None:
            self._client.close()
            self._client = None
