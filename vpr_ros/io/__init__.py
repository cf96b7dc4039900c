"""Reads recordings, messages and other programs' files, and writes results.

`recording.open_recording` is the way in. It returns a `Recording`, which yields one frame for each
image of a bag, a folder or a video. CONTRIBUTING.md says where to add a format.
"""
