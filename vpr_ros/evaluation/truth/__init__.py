"""Reads ground truth, and says of any two frames whether they show one place."""
