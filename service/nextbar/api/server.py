"""Serves a service over HTTP until it is told to stop."""

import logging
import secrets
import socket

import uvicorn
from pydantic import SecretStr
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from nextbar.api.app import create_app
from nextbar.errors import NextbarError
from nextbar.live.service import Service
from nextbar.settings import Settings, fit_for_a_header

log = logging.getLogger(__name__)

STOP_SECONDS = 5
MAX_HEAD_BYTES = 2**18


def listening_socket(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except (OSError, ValueError, TypeError) as error:
        raise NextbarError(
            f"cannot listen on {settings.host}:{settings.port}: {error};"
            " try another --host or --port"
        ) from None


class _Protocol(HttpToolsProtocol):
    """HTTP with a limit on a request's headers, which uvicorn would buffer without end."""

    _head_bytes = 0

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > MAX_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The URL and headers are over {MAX_HEAD_BYTES >> 10} KiB.")

    def on_body(self, body: bytes) -> None:
        self._head_bytes -= len(body)
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        super().on_message_complete()


class Server(uvicorn.Server):
    """The uvicorn server of one service."""

    def __init__(self, service: Service) -> None:
        self._service = service
        config = uvicorn.Config(
            create_app(service, _token(service.settings)),
            http=_Protocol,
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_graceful_shutdown=STOP_SECONDS,
        )
        super().__init__(config)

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
