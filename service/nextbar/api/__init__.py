"""The HTTP interface."""

from nextbar.api.app import create_app

__all__ = ["create_app"]
