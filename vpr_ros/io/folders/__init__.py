"""Folders of images: their layouts, and what their files' names say."""
