"""The sources that settings can name."""

import pkgutil

from nextbar.errors import NextbarError
from nextbar.settings import Settings
from nextbar.sources.file import FileSource
from nextbar.sources.moex import MoexSource
from nextbar.sources.protocol import Source
from nextbar.sources.yahoo import YahooSource


def sources_of(settings: Settings, *, cache: bool = True) -> dict[str, Source]:
    sources: dict[str, Source] = {
        "yahoo": YahooSource(settings.data_dir / "yahoo" if cache else None),
        "moex": MoexSource(),
        "file": FileSource(),
    }
    for name, factory in settings.sources.items():
        try:
            sources[name] = pkgutil.resolve_name(factory)()
        except Exception as error:
            raise NextbarError(
                f"sources.{name} = {factory!r}: {error!r}; expected 'module:Class' on Python's path"
            ) from None
    return sources
