"""Decides, from keyframe to keyframe, which matches close a loop."""
