"""Real market data, which belongs to its vendors and lives beside the checkout."""

import csv
import gzip
import json
from functools import cache
from pathlib import Path

import pytest

DATA = Path(__file__).resolve().parents[3] / "shared" / "data"
# So that a test which loops over a folder cannot pass on a shortened manifest.
FEWEST_FILES = {"bars": 24, "exports": 21, "unsound": 3, "yahoo": 21}

needs_data = pytest.mark.needs_data


def listed(folder, data=DATA):
    """The path and the number of rows of each file that the manifest lists in a folder."""
    with (data / "MANIFEST.csv").open(encoding="utf-8", newline="") as manifest:
        rows = [row for row in csv.DictReader(manifest) if row["file"].startswith(f"{folder}/")]
    return {data / row["file"]: int(row["rows"]) for row in rows}


@cache
def require_data(data=DATA):
    """Skips the test if the data is absent, and fails it if it is unreadable or incomplete."""
    try:
        data.lstat()
    except FileNotFoundError:
        pytest.skip("the real market data in ../shared/data is absent")
    for folder, fewest in FEWEST_FILES.items():
        files = listed(folder, data)
        assert len(files) >= fewest, f"the manifest lists {len(files)} of {fewest} in {folder}/"
        for path, rows in files.items():
            content = path.read_bytes()
            if path.suffix == ".json":
                json.loads(content)
            else:
                lines = (gzip.decompress(content) if path.suffix == ".gz" else content).splitlines()
                assert len(lines) >= rows + (path.suffix == ".gz"), f"{path} is cut short"
