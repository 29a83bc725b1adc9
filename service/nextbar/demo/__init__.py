"""The service with no network: it plays files, or a simulated market, on a fast clock."""
