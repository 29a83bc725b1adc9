"""From a path to a table, whatever the container. The content decides, not the file's name."""

import codecs
import gzip
import lzma
import zipfile
import zlib
from io import BufferedIOBase
from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np
import pyarrow as pa
from charset_normalizer import from_bytes

from nextbar.files.delimited import split_text
from nextbar.files.table import MAX_BYTES, Column, FileError, Table, check_bytes, check_cells
from nextbar.tickers import one_ticker

if TYPE_CHECKING:
    import pandas as pd

_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "cp1252", "cp1251", "cp932", "gb18030"]
_UNPACKED_AT_ONCE = 96 * 2**20
_OLD_EXCEL = b"\xd0\xcf\x11\xe0"
_SPREADSHEET = "this is a spreadsheet's own format. Save the sheet as CSV."
_BROKEN_ARCHIVE = (
    EOFError,
    OSError,
    RuntimeError,
    ValueError,
    lzma.LZMAError,
    zipfile.BadZipFile,
    zlib.error,
)


def load_table(path: Path, *, growing: bool) -> Table:
    data = _content(path)
    if data.startswith((b"PAR1", b"ARROW1")):
        return _columnar(data)
    if data.startswith(_OLD_EXCEL):
        raise FileError(_SPREADSHEET)
    return split_text(_utf8(_whole_lines(data) if growing else data))


def _utf8(data: bytes) -> bytes:
    text = from_bytes(data, cp_isolation=_ENCODINGS).best()
    if text is None:
        raise FileError("this is not text, Parquet or Feather. Save the bars as CSV in UTF-8.")
    return data if text.encoding == "utf_8" else text.output()


def _content(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            check_bytes(path.stat().st_size)
            if file.peek(4).startswith((b"\x1f\x8b", b"PK\x03\x04")):
                return _unpacked(file)
            data = file.read(path.stat().st_size if path.is_file() else MAX_BYTES + 1)
    except OSError as error:
        raise FileError(f"it cannot be read ({error.strerror}). Check the path.") from error
    check_bytes(len(data))
    return data


def _unpacked(file: IO[bytes]) -> bytes:
    try:
        is_zip = file.read(2) == b"PK"
        file.seek(0)
        if not is_zip:
            return _bounded(gzip.GzipFile(fileobj=file))
        with zipfile.ZipFile(file) as archive, archive.open(_only_member(archive)) as member:
            return _bounded(member)
    except _BROKEN_ARCHIVE as error:
        raise FileError(f"the archive cannot be unpacked ({error}). Fetch it again.") from error


def _only_member(archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
        raise FileError(_SPREADSHEET)
    members = [
        member
        for member in archive.infolist()
        if not member.filename.endswith(("/", ".DS_Store"))
        and not member.filename.startswith("__MACOSX/")
    ]
    if len(members) != 1:
        raise FileError(f"the archive holds {len(members)} files. Unpack it and name one of them.")
    check_bytes(members[0].file_size)
    return members[0]


def _bounded(stream: IO[bytes] | BufferedIOBase) -> bytes:
    """Large content is measured before it is kept, so that refusing it takes little memory."""
    data = stream.read(_UNPACKED_AT_ONCE)
    size = len(data)
    if size < _UNPACKED_AT_ONCE:
        check_bytes(size)
        return data
    del data
    while block := stream.read(2**20):
        size += len(block)
        check_bytes(size)
    stream.seek(0)
    return stream.read(size)


def _whole_lines(data: bytes) -> bytes:
    """Cut before decoding, since the writer may have stopped in the middle of a character."""
    newline = b"\n\0" if data.startswith(codecs.BOM_UTF16_LE) else b"\n"
    head, found, _ = data.rpartition(newline)
    return head + found


def _columnar(data: bytes) -> Table:
    import pyarrow.dataset as ds  # slow to import, and text files have no use for it

    kind = ds.ParquetFileFormat() if data.startswith(b"PAR1") else ds.IpcFileFormat()
    try:
        fragment = kind.make_fragment(pa.py_buffer(data))
        check_cells(fragment.count_rows(), len(fragment.physical_schema))
        table = fragment.to_table(use_threads=False)
        table.validate(full=True)
        names = tuple(table.column_names)
        columns = tuple(map(_plain, table.columns))
    except (pa.ArrowException, OSError, ValueError) as error:
        raise FileError(f"the file is damaged ({str(error).strip()}). Save it again.") from error
    return Table(names, columns, np.arange(1, table.num_rows + 1))


def frame_table(frame: "pd.DataFrame") -> Table:
    """The index and the columns. Rows are counted from 0, as `iloc` does."""
    frame, symbol = one_ticker(frame)
    levels = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
    named = [(level.name or "", level) for level in levels if level.name or level.dtype.kind != "i"]
    columns = tuple(
        _plain(pa.array(cells if cells.dtype.kind in "iufM" else cells.astype("string[python]")))
        for _, cells in [*named, *frame.items()]
    )
    names = tuple(str(name) for name, _ in [*named, *frame.items()])
    unnamed = frame.columns.dtype.kind == "i"
    return Table(() if unnamed else names, columns, np.arange(len(frame)), symbol=symbol)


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
