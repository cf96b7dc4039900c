"""pose_graph_node."""
