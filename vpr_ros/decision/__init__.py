"""Takes one keyframe from its candidates to its closures. It only reads the map."""
