"""What follows the detector: the pose graph, and the filter and states of localization."""
