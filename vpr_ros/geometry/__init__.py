"""Cameras, verification and relative pose."""
