"""Ground truth, metrics and the report."""
