"""loop_closure_node. An image goes from `inputs` through `node` to `outputs`."""
