"""`vpr map grid`: an occupancy grid for Nav2, from a recording at the poses of its map."""
