"""How large a file may be. Ten years of one-minute bars, round the clock, fit both limits."""

from nextbar.files.table import FileError

MAX_BYTES = 512 * 2**20
MAX_CELLS = 100_000_000

_REMEDY = "Split it, or export a shorter period."


def check_bytes(count: int) -> None:
    if count > MAX_BYTES:
        raise FileError(f"it holds more than the limit of {MAX_BYTES // 2**20} MiB. {_REMEDY}")


def check_cells(rows: int, columns: int) -> None:
    """Empty or repeated cells cost little on disk and a lot in memory, so they are counted too."""
    if rows * columns > MAX_CELLS:
        raise FileError(
            f"{rows:,} rows of {columns:,} columns pass the limit of {MAX_CELLS:,} cells. {_REMEDY}"
        )
