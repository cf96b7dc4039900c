# The patches and local features of one keyframe.

uint64 sender
uint64 row
Keyframe keyframe
uint8[] data                    # as in the map file's table "views"
