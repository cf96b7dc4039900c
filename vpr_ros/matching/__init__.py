"""Compares two views, by their patches and by their points."""
