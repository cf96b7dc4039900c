"""evaluator_node."""
