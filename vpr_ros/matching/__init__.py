"""Compares two views: their patches, their points, and the pose between them."""
