# A keyframe that another SLAM system has chosen. Calibration, depth and the right image are paired with it by its stamp.

string key                      # the host's own name for it, which comes back in each KeyframeId
sensor_msgs/Image image         # its header gives the stamp and the optical frame
sensor_msgs/CompressedImage compressed_image  # used if `image` has no data

# The host's estimate, in a frame that does not jump when loops close. Without it, the node's own odometry input is used.
bool has_pose
bool pose_is_of_camera          # of the optical frame; otherwise of the robot's base
string odom_frame_id
geometry_msgs/Pose pose
