"""rtabmap_adapter_node."""
