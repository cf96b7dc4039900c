"""Pairs each image with the other sensors' messages, for bags and for the live node alike."""
