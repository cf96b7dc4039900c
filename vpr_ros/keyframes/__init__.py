"""Chooses the frames that are worth describing. It sees neither the network nor the map."""
