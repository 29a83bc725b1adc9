import pytest

from nextbar.errors import NextbarError
from nextbar.files import FileOptions, read_bars


@pytest.fixture
def read(tmp_path):
    """Save text or bytes as a file and read it."""

    def read(content, *, growing=False, infer=True, **options):
        path = tmp_path / "bars.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_bars(path, FileOptions(**options), growing=growing, infer=infer)

    return read


@pytest.fixture
def refusal(read):
    """The message with which a file is refused."""

    def refusal(content, **options):
        with pytest.raises(NextbarError, match=r"bars\.csv") as caught:
            read(content, **options)
        return str(caught.value)

    return refusal
