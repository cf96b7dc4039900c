"""Threads and library settings: how the stages run, not what they compute."""
