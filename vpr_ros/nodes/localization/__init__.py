"""localization_node."""
