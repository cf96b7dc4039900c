"""The reference pose graph."""
