"""Rebuilds the base models from the corpus: `make base-models`. None of this is in the wheel."""
