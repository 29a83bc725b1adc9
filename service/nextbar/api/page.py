"""The web page. Its files hold no data, so they need no token: the page asks for one."""

from pathlib import Path

from starlette.requests import Request
from starlette.responses import FileResponse, Response

from nextbar.api.routing import Operation

_FOLDER = Path(__file__).with_name("static")
_FILES = {"/": _FOLDER / "index.html"} | {
    f"/static/{file.name}": file for file in _FOLDER.iterdir()
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; form-action 'none'",
    "Cache-Control": "no-cache",
}

PUBLIC_PATHS = frozenset(_FILES)


async def page(request: Request) -> Response:
    return FileResponse(_FILES[request.scope["path"]], headers=_HEADERS)


routes = [Operation("GET", path, page) for path in _FILES]
