"""Two-view geometry on arrays of points. It knows no keyframe and no map."""
