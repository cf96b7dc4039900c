# Names one keyframe. session_uid and keyframe together are unique across maps and robots.

string robot
uint64 session_uid
uint32 session                  # counted from 0 within that robot's map
uint32 camera                   # 0 is the main camera
uint64 keyframe                 # counted from 0 within that robot's map
builtin_interfaces/Time stamp   # of the image
string key                      # the host's own name for it; empty if it has none
