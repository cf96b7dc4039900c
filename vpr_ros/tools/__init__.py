"""Whole jobs on recordings and maps, which the commands call. They may write files."""
