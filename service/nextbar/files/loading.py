"""From a path or a DataFrame to a table. A file's content decides its format, not its name."""

import codecs
import gzip
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zipfile import ZipFile

import numpy as np
import orjson
import pyarrow as pa
from charset_normalizer import from_bytes

from nextbar.files.delimited import split_text
from nextbar.files.table import MAX_BYTES, Column, FileError, Table, check_bytes, check_cells
from nextbar.tickers import one_ticker

if TYPE_CHECKING:
    import pandas as pd

_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "cp1252", "cp1251", "cp932", "gb18030"]
_CODECS: dict[bytes, Any] = {
    b"\x1f\x8b\x08": gzip.open,
    b"\x28\xb5\x2f": partial(pa.input_stream, compression="zstd"),
}
_SPREADSHEET = "this spreadsheet format is not read. Save the sheet as CSV or .xlsx."


def load_table(path: Path, growing: bool) -> Table:
    try:
        with path.open("rb") as file:
            check_bytes(path.stat().st_size)
            data = file.read(path.stat().st_size if path.is_file() else MAX_BYTES + 1)
    except OSError as error:
        raise FileError(f"it cannot be read ({error.strerror}). Check the path.") from error
    check_bytes(len(data))
    with _damage("it cannot be unpacked"):
        data = _unzipped(data) if data.startswith(b"PK\x03\x04") else _decompressed(data)
    with _damage("the file is damaged"):
        if data.startswith((b"PAR1", b"ARROW1")):
            return _columnar(data)
        if re.match(rb"\s*\[\s*[\[{]", data):
            return _json(data)
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise FileError(_SPREADSHEET)
    if growing:  # cut before decoding, since the writer may have stopped inside a character
        newline = b"\n\0" if data.startswith(codecs.BOM_UTF16_LE) else b"\n"
        data = b"".join(data.rpartition(newline)[:2])
    if (text := from_bytes(data, cp_isolation=_ENCODINGS).best()) is None:
        raise FileError("this is not text, Parquet or Feather. Save the bars as CSV in UTF-8.")
    return split_text(data if text.encoding == "utf_8" else text.output())


@contextmanager
def _damage(cause: str) -> Iterator[None]:
    try:
        yield
    except FileError:
        raise
    except Exception as error:  # each library has errors of its own for damaged content
        raise FileError(f"{cause} ({str(error).strip()}). Fetch or save it again.") from error


def _decompressed(data: bytes) -> bytes:
    """The content is measured before it is kept, so that refusing it takes little memory."""
    if (unpack := _CODECS.get(data[:3])) is None:
        return data
    size = 0
    for block in iter(partial(unpack(BytesIO(data)).read, 2**20), b""):
        check_bytes(size := size + len(block))
    return bytes(unpack(BytesIO(data)).read(size))


def _unzipped(data: bytes) -> bytes:
    archive = ZipFile(BytesIO(data))
    check_bytes(sum(member.file_size for member in archive.infolist()))
    names = [n for n in archive.namelist() if not re.search(r"^__MACOSX/|(/|\.DS_Store)$", n)]
    if "xl/workbook.xml" in names:
        import pandas as pd  # slow to import, and text files have no use for it

        book = pd.ExcelFile(BytesIO(data), engine="openpyxl")
        check_cells(book.book.worksheets[0].max_row or 0, book.book.worksheets[0].max_column or 0)
        sheet = pd.read_excel(book, header=None, dtype=object)
        return sheet.to_csv(sep="\t", header=False, index=False).encode()
    if {"[Content_Types].xml", "mimetype"} & set(names):
        raise FileError(_SPREADSHEET)
    if len(names) != 1:
        raise FileError(f"the archive holds {len(names)} files. Unpack it and name one of them.")
    return archive.open(names[0]).read(archive.getinfo(names[0]).file_size)


def _json(data: bytes) -> Table:
    import pandas as pd

    check_cells(data.count(b","), 1)
    rows = orjson.loads(data)
    check_cells(
        len(rows), max(map(len, rows)) if type(rows[0]) is list else len(set().union(*rows))
    )
    return frame_table(pd.DataFrame(rows), first_row=1)


def _columnar(data: bytes) -> Table:
    import pyarrow.dataset as ds

    kind = ds.ParquetFileFormat() if data.startswith(b"PAR1") else ds.IpcFileFormat()
    fragment = kind.make_fragment(pa.py_buffer(data))
    check_cells(fragment.count_rows(), len(fragment.physical_schema))
    table = fragment.to_table(use_threads=False)
    table.validate(full=True)
    columns = tuple(map(_plain, table.columns))
    return Table(tuple(table.column_names), columns, np.arange(1, table.num_rows + 1))


def frame_table(frame: "pd.DataFrame", first_row: int = 0) -> Table:
    """The index and the columns. Rows are counted from 0, as `iloc` does."""
    frame, symbol = one_ticker(frame)
    levels = map(frame.index.get_level_values, range(frame.index.nlevels))
    index = [(level.name or "", level) for level in levels if level.name or level.dtype.kind != "i"]
    names, cells = zip(*index, *frame.items(), strict=True) if frame.size else ((), ())
    arrays = (pa.array(c if c.dtype.kind in "iufM" else c.astype("string[python]")) for c in cells)
    header = () if frame.columns.dtype.kind == "i" else tuple(map(str, names))
    rows = np.arange(len(frame) if cells else 0) + first_row
    return Table(header, tuple(map(_plain, arrays)), rows, symbol=symbol)


def _plain(column: Column) -> Column:
    """Numbers and times as they are, and anything else as text."""
    kind = column.type
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    if pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_timestamp(kind):
        return column
    try:
        return column.cast(pa.string())
    except pa.ArrowException:
        return pa.nulls(len(column), pa.string())
