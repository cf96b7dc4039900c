"""Whole jobs that are built on the detector: offline runs, merging, the fleet and self-checks."""
