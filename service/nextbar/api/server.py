"""Serves a service over HTTP until it is told to stop."""

import asyncio
import json
import logging
import math
import secrets
import socket
import time
from contextlib import suppress
from http import HTTPStatus
from operator import attrgetter
from typing import Any, cast

import uvicorn
from pydantic import SecretStr
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from nextbar.api.app import create_app
from nextbar.errors import NextbarError
from nextbar.live.service import Service
from nextbar.settings import Settings, fit_for_a_header
from nextbar.system.limits import most_connections, raise_file_limit

log = logging.getLogger(__name__)

STOP_SECONDS = 5
MAX_HEAD_BYTES = 2**18
REQUEST_SECONDS = 10  # for a request to arrive, and longer by what its body takes at this rate:
SLOWEST_UPLOAD = 2**14  # bytes a second
STALLED_SECONDS = 60  # for a client to take any more of an answer
# The system's own buffer would grow to megabytes, and hide a slow reader's progress for minutes.
SEND_BUFFER_BYTES = 2**17


def listening_socket(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except (OSError, ValueError, TypeError) as error:
        raise NextbarError(
            f"cannot listen on {settings.host}:{settings.port}: {error};"
            " try another --host or --port"
        ) from None


class _PairedWrites:
    """A transport that sends a response's head and body in one system call, not in two.

    It holds a write back until the next one, or at most until the event loop's next turn.
    """

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport, self._loop, self._held = transport, loop, b""
        self.is_closing = transport.is_closing  # asked for each request, and __getattr__ is slow
        self.written = 0
        """How many bytes were handed to the real transport."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if self._held:
            held, self._held = self._held, b""
            self.written += len(held) + len(data)
            self._transport.writelines((held, data))
        else:
            self._held = data
            self._loop.call_soon(self._flush)

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def _flush(self) -> None:
        if self._held and not self.is_closing():
            self.write(b"")


class _Protocol(HttpToolsProtocol):
    """HTTP with limits that uvicorn lacks: on headers, on connections and on stalled clients."""

    _head_bytes = _sent_bytes = 0
    _sent_at = math.inf
    due = math.inf
    """When the request that is awaited must have come in full, by `time.monotonic`."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._writes = _PairedWrites(transport, self.loop)
        self._socket = transport.get_extra_info("socket")
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SEND_BUFFER_BYTES)
        super().connection_made(cast(asyncio.Transport, self._writes))
        self.due = time.monotonic() + REQUEST_SECONDS
        if len(self.connections) > most_connections():
            # The one that has kept us waiting longest makes room; this one, if no other does.
            idle = (c for c in _ours(self.connections) if c is not self and c._awaits_request())
            min(idle, key=attrgetter("due"), default=self).refuse(
                HTTPStatus.TOO_MANY_REQUESTS, "the service has too many connections"
            )

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > MAX_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The URL and headers are over {MAX_HEAD_BYTES >> 10} KiB.")

    def on_body(self, body: bytes) -> None:
        self._head_bytes -= len(body)
        self.due += len(body) / SLOWEST_UPLOAD
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._head_bytes, self.due = 0, math.inf
        super().on_message_complete()

    def check_deadline(self, now: float) -> None:
        """Called every second, which costs a request nothing, unlike a timer of its own."""
        if unsent := self.transport.get_write_buffer_size():
            self._check_reading(now, self._writes.written - unsent)
        elif now > self.due:
            self.refuse(HTTPStatus.REQUEST_TIMEOUT, "the request did not arrive in time")
        elif self.due == math.inf and self._awaits_request():
            self.due = now + REQUEST_SECONDS

    def refuse(self, status: HTTPStatus, detail: str) -> None:
        if not self.transport.is_closing():
            body = json.dumps({"detail": detail})
            self.transport.write(
                f"HTTP/1.1 {status.value} {status.phrase}\r\ncontent-type: application/json\r\n"
                f"content-length: {len(body)}\r\nconnection: close\r\n\r\n{body}".encode()
            )
        self.transport.close()

    def _check_reading(self, now: float, sent_bytes: int) -> None:
        if sent_bytes > self._sent_bytes:
            self._sent_bytes, self._sent_at = sent_bytes, now
        elif now > self._sent_at + STALLED_SECONDS:
            # close() waits for the unsent bytes, and uvloop ignores an abort() that follows it.
            with suppress(OSError), self._socket.dup() as duplicate:
                duplicate.shutdown(socket.SHUT_RDWR)

    def _awaits_request(self) -> bool:
        """False while a whole request is being answered, as a stream's is for hours."""
        if self.transport.is_closing() or self.transport.get_write_buffer_size():
            return False
        return not self.cycle or self.cycle.response_complete or self.cycle.more_body


def _ours(connections: object) -> set[_Protocol]:
    return cast(set[_Protocol], connections)


class Server(uvicorn.Server):
    """The uvicorn server of one service."""

    def __init__(self, service: Service) -> None:
        self._service = service
        raise_file_limit()
        config = uvicorn.Config(
            create_app(service, _token(service.settings)),
            http=_Protocol,
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,  # the application sees to them
            timeout_graceful_shutdown=STOP_SECONDS,
        )
        super().__init__(config)

    async def on_tick(self, counter: int) -> bool:
        if counter % 10 == 0:  # once a second
            for connection in list(_ours(self.server_state.connections)):
                connection.check_deadline(time.monotonic())
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._service.end_listeners()  # streams and waits would hold the stop up
        await super().shutdown(sockets)


def _token(settings: Settings) -> str:
    if settings.token:
        return settings.token.get_secret_value()
    path = settings.token_file or settings.data_dir / "token"
    log.info("the token is in %s", path)
    if not path.exists() or not path.read_bytes().strip():
        path.unlink(missing_ok=True)
        path.touch(0o600, exist_ok=False)
        path.write_text(secrets.token_urlsafe(32))
    try:
        return fit_for_a_header(SecretStr(path.read_text("utf-8-sig"))).get_secret_value()
    except ValueError:
        raise NextbarError(f"{path} must hold only the token, as plain ASCII text") from None
