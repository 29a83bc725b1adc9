"""Fetching bars from sources when they are due. It starts in `collector`."""
