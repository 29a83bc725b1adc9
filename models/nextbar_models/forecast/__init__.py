"""From features to a distribution: the nightly ensemble, the online model and calibration."""
