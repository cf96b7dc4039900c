"""Shows a map, as a summary, a page or other tools' files. The map is only read."""
