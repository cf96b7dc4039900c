"""Keyframes, the map file and merging."""
