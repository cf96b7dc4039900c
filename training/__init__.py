"""Fits the filter's weights, and judges them with each environment left out. Not installed."""
