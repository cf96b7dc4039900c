"""What `vpr bench` measures."""
