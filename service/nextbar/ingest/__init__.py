"""The one check that all bars pass, however they arrive. It starts in `check`."""
