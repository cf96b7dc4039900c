# A keyframe, and where it was taken. a_t_b is the pose of frame b in frame a.

KeyframeId id
string frame_id                 # the camera's optical frame
string zone                     # the floor or building; empty if unknown

bool has_mounting
geometry_msgs/Pose base_t_camera

bool has_odometry
string odom_frame_id
geometry_msgs/Pose odom_t_camera
uint32 odom_segment             # changes when odometry is reset or the robot is carried
float64 odom_path_m             # distance driven in this session

bool has_map_pose
geometry_msgs/Pose map_t_camera

# These two are set only on the topic keyframes, and in its history.
bool map_has_frame              # The session began on a map with poses, so its odometry says nothing of where it is.
string history_service          # of type GraphHistory, for a back end that starts late
