"""The web page."""

from starlette.routing import Route

routes: list[Route] = []
PUBLIC_PATHS: frozenset[str] = frozenset()
