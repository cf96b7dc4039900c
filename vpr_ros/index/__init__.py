"""Finds similar keyframes quickly: by descriptor, by visual words and by position."""
