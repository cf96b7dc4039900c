# What became of one image. Published after everything else that the image caused.

std_msgs/Header header          # the image's
string outcome                  # closure, new_place, stationary, dropped, ...: see docs/reference.md
string detail                   # why the image, or one of its other streams, could not be used
bool is_keyframe
KeyframeId id                   # only camera and stamp are set unless is_keyframe
uint32 closures                 # published for this image, with those that were waiting for it
uint32 retractions              # published for this image
float32 processing_ms           # without decoding
string[] stages
float32[] stage_ms
