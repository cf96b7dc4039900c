"""Stores keyframes, closures and poses in one file, and keeps the indexes that search it."""
