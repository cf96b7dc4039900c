"""What `vpr bench` measures on a user's own robot and recording."""
