"""Real market data, which belongs to its vendors and lives beside the checkout."""

from pathlib import Path

import pytest

DATA = Path(__file__).resolve().parents[3] / "shared" / "data"

needs_data = pytest.mark.skipif(
    not DATA.is_dir(), reason="the real market data in ../shared/data is absent"
)
