"""The settings: a TOML file, overridden by NEXTBAR_* variables, overridden by flags."""

import tomllib
from collections.abc import Collection
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    Secret,
    SecretStr,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_core import ErrorDetails
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict, SettingsError

from nextbar.bars import COLUMNS
from nextbar.errors import NextbarError
from nextbar.markets import Market, market_of
from nextbar.timeframes import Timeframe

Model = TypeVar("Model", bound=BaseModel)

MAX_FILE_BYTES = 4 * 2**20
DEFAULT_COST_BPS = 10.0
MAX_FEATURES = 64
MAX_HORIZONS, MAX_HORIZON_BARS = 5, 500
_SECRETS = ("token", "database_url", "exchanges")  # whose values no message quotes
BUILT_IN_SOURCES = ("yahoo", "moex", "file", "push")


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    if "\0" in str(path):
        raise ValueError("a path cannot hold a NUL character")
    folder: Path = (info.context or {}).get("folder", Path())
    return folder / (Path.home() / str(path)[2:] if str(path).startswith("~/") else path)


def _printable(symbol: str) -> str:
    if not symbol.isprintable() or symbol != symbol.strip():
        raise ValueError("expected printable text with no space around it")
    return symbol


def fit_for_a_header(token: SecretStr) -> SecretStr:
    text = token.get_secret_value().strip()
    if not (text and text.isascii() and text.isprintable()):
        raise ValueError("expected printable ASCII, and not only spaces")
    return SecretStr(text)


Symbol = Annotated[str, Field(min_length=1, max_length=255), AfterValidator(_printable)]
Role = Literal["time", "open", "high", "low", "close", "volume", "symbol"]
Location = Annotated[Path, AfterValidator(_beside_the_file)]
Layers = Annotated[
    tuple[Annotated[int, Field(ge=1, le=512)], ...], Field(min_length=1, max_length=8)
]


class Instrument(BaseModel):
    """Where one symbol's bars come from, and how to read their times."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    symbol: Symbol
    source: str = "yahoo"
    path: Location | None = None
    timezone: str | None = None
    calendar: str | None = None
    stamps: Literal["open", "close"] | None = None
    dates: Literal["dmy", "mdy"] | None = None
    decimal: Literal["point", "comma"] | None = None
    columns: dict[Role, Symbol] = {}  # such as {"close": "tradePrice"}

    @property
    def market(self) -> Market | None:
        """The hours that the user named, which go before the source's."""
        if self.timezone is None and self.calendar is None:
            return None
        return market_of(zone=self.timezone, calendar=self.calendar)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if (self.source == "file") != (self.path is not None):
            raise ValueError('source = "file" and path = "..." go together')
        try:
            _ = self.market
        except NextbarError as error:
            raise ValueError(str(error)) from None
        return self


def named(text: str) -> dict[str, str]:
    """The fields of an instrument that is written `source:symbol`, or as a Yahoo symbol."""
    source, _, symbol = text.partition(":") if ":" in text else ("yahoo", "", text)
    return {"source": source, "symbol": symbol} | ({"path": symbol} if source == "file" else {})


class Input(Instrument):
    timeframe: Timeframe | None = None  # None is the series' own
    delay_seconds: Annotated[int, Field(ge=0, le=10**8)] = 0  # after the series' own bars


class Tuning(BaseModel):
    """What may be set for all series, and again for one. None leaves the default."""

    window: Annotated[int, Field(ge=1, le=256)] | None = None
    layers: Layers | None = None
    seed: Annotated[int, Field(ge=0, lt=2**32)] | None = None


class SeriesSettings(Instrument, Tuning):
    timeframes: Annotated[tuple[Timeframe, ...], Field(min_length=1)] = (Timeframe.D1,)
    inputs: Annotated[tuple[Input, ...], Field(max_length=64)] = ()
    features: Annotated[tuple[Symbol, ...], Field(max_length=MAX_FEATURES)] = ()
    cost_bps: Annotated[float, Field(ge=0, le=10_000)] = DEFAULT_COST_BPS
    horizons: tuple[Annotated[int, Field(ge=1, le=MAX_HORIZON_BARS, strict=True)], ...] = (1, 5, 20)

    @field_validator("features")
    @classmethod
    def _named_apart(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if taken := [name for name in names if name in ("time", *COLUMNS)]:
            raise ValueError(f"{taken[0]} is part of every bar; give the feature another name")
        return tuple(dict.fromkeys(names))

    @field_validator("horizons")
    @classmethod
    def _with_the_next_bar(cls, horizons: tuple[int, ...]) -> tuple[int, ...]:
        if len(distinct := {1, *horizons}) > MAX_HORIZONS:
            raise ValueError(f"expected at most {MAX_HORIZONS} horizons, counting 1")
        return tuple(sorted(distinct))

    @field_validator("inputs", mode="before")
    @classmethod
    def _spelled_out(cls, inputs: Any) -> Any:
        if not isinstance(inputs, list):
            return inputs
        return [named(item) if isinstance(item, str) else item for item in inputs]


class Settings(Tuning):
    model_config = ConfigDict(extra="forbid", frozen=True)

    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 8000
    token: Annotated[SecretStr, AfterValidator(fit_for_a_header)] | None = None
    token_file: Location | None = None
    data_dir: Location = Path("nextbar-data")
    database_url: SecretStr | None = None
    dask_address: str | None = None
    workers: Annotated[int, Field(ge=1, le=256)] | None = None
    nightly_hour: Annotated[int, Field(ge=0, le=23)] = 2
    retention_days: Annotated[int, Field(ge=1, le=100_000)] | None = None
    log_format: Literal["text", "json"] = "text"
    sources: dict[str, str] = {}
    exchanges: dict[str, Secret[dict[str, Any]]] = {}  # each is handed to ccxt's constructor
    series: tuple[SeriesSettings, ...] = ()

    @property
    def database(self) -> str | None:
        return self.database_url.get_secret_value() if self.database_url else None

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        seen = set()
        for name in self.exchanges:
            if name not in (ids := _exchange_ids()):
                raise ValueError(f"[exchanges.{name}]: {_no_such_exchange(name, ids)}")
        for entry in self.series:
            for timeframe in entry.timeframes:
                if (entry.symbol, timeframe) in seen:
                    raise ValueError(f"{entry.symbol} {timeframe} is listed twice; keep one")
                seen.add((entry.symbol, timeframe))
            for item in (entry, *entry.inputs):
                try:
                    check_source(item.source, self.sources)
                except NextbarError as error:
                    raise ValueError(f"{item.symbol}: {error}") from None
        return self


def check_source(name: str, own: Collection[str]) -> None:
    """Refuses a name that is neither built in, nor one of the user's `own`, nor an exchange's."""
    known = (*BUILT_IN_SOURCES, *own)
    if name not in known and name not in (ids := _exchange_ids()):
        raise NextbarError(
            f"source = {name!r:.80}; expected one of {', '.join(known)}, or an exchange;"
            f" {_no_such_exchange(name, ids)}"
        )


def _exchange_ids() -> list[str]:
    """Empty without the extra. ccxt is slow to import, so call this only for an unknown name."""
    try:
        import ccxt
    except ModuleNotFoundError:
        return []
    return list(ccxt.exchanges)


def _no_such_exchange(name: str, ids: list[str]) -> str:
    if not ids:
        return "exchanges need the ccxt extra: pip install 'nextbar[ccxt]'"
    alike = get_close_matches(name.lower(), ids, cutoff=0.7) or ["binance", "kraken", "okx"]
    return f"ccxt has no exchange of that id, but has {', '.join(alike)}"


class _Variables(BaseSettings, Settings):
    model_config = SettingsConfigDict(env_prefix="NEXTBAR_", env_ignore_empty=True)


def load(file: Path | None = None, **flags: Any) -> Settings:
    """The checked settings. A flag that is None was not given."""
    try:
        overrides = EnvSettingsSource(_Variables)()
    except SettingsError as error:
        raise NextbarError(f"a NEXTBAR_ variable is not valid JSON: {error}") from None
    overrides |= {name: value for name, value in flags.items() if value is not None}
    for name in overrides.keys() & {"data_dir", "token_file"}:  # these are not relative to the file
        overrides[name] = Path(overrides[name]).expanduser().absolute()
    values = (_read(file) if file else {}) | overrides
    return checked(Settings, values, file.parent if file else Path())


def checked(model: type[Model], values: dict[str, Any], folder: Path = Path()) -> Model:
    """The values as a model, or an error with each wrong setting, its value and what is right."""
    try:
        return model.model_validate(values, context={"folder": folder})
    except ValidationError as error:
        # A list whose only item is wrong is also reported as too short.
        mistakes = [
            item for item in error.errors() if item["type"] != "too_short"
        ] or error.errors()
        raise NextbarError("; ".join(map(_mistake, mistakes[:5]))) from None


def _mistake(item: ErrorDetails) -> str:
    name = "".join(f"[{at + 1}]" if isinstance(at, int) else f".{at}" for at in item["loc"])[1:]
    message = item["msg"].removeprefix("Value error, ")
    if item["type"] == "extra_forbidden":
        return f"{name} is not a setting; docs/configuration.md lists them"
    if isinstance(item["input"], dict) or name.partition(".")[0] in _SECRETS:
        return f"{name}: {message}" if name else message
    return f"{name} = {item['input']!r:.80}: {message}"


def _read(file: Path) -> dict[str, Any]:
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise NextbarError(f"{file} is over {MAX_FILE_BYTES >> 20} MiB; is it a settings file?")
        return tomllib.loads(content.decode("utf-8-sig"))
    except OSError as error:
        raise NextbarError(f"cannot read {file}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise NextbarError(f"{file} is not valid TOML in UTF-8: {error}") from None
