"""HTML reports. Each is one file with no script, and opens with no network."""
