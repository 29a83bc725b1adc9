"""The sources that settings can name."""

import pkgutil

from nextbar.errors import NextbarError
from nextbar.settings import Settings, check_source
from nextbar.sources.file import FileSource
from nextbar.sources.moex import MoexSource
from nextbar.sources.protocol import Source
from nextbar.sources.yahoo import YahooSource


class Catalogue(dict[str, Source]):
    """Sources by name. An exchange's is made when it is first looked up with `[]`."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def __missing__(self, name: str) -> Source:
        if name == "push":
            raise NextbarError("no bars can be fetched from 'push'; use a file or another source")
        check_source(name, self._settings.sources)
        from nextbar.sources.exchange import ExchangeSource

        table = self._settings.exchanges.get(name)
        source = ExchangeSource(name, table.get_secret_value() if table else {})
        return self.setdefault(name, source)


def sources_of(settings: Settings, *, cache: bool = True) -> Catalogue:
    sources = Catalogue(settings)
    sources["yahoo"] = YahooSource(settings.data_dir / "yahoo" if cache else None)
    sources["moex"] = MoexSource()
    sources["file"] = FileSource()
    for name, factory in settings.sources.items():
        try:
            sources[name] = pkgutil.resolve_name(factory)()
        except Exception as error:
            raise NextbarError(
                f"sources.{name} = {factory!r}: {error!r}; expected 'module:Class' on Python's path"
            ) from None
    return sources
