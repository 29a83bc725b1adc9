"""Files of bars, as trading platforms export them and as spreadsheets save them again."""

from nextbar.files.bar_file import BarFile, FileOptions, LooseBarFile, read_bars
from nextbar.files.table import MAX_BYTES

__all__ = ["MAX_BYTES", "BarFile", "FileOptions", "LooseBarFile", "read_bars"]
