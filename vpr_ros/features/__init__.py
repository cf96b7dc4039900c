"""Describes one image: the network's patches, local features, and their depths."""
