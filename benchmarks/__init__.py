"""Experiments on the test data and at scale. Not installed."""
