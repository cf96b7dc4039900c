uint8 POSE_NONE=0
uint8 POSE_OF_KEYFRAME=1        # the robot is taken to stand where the keyframe was made
uint8 POSE_METRIC=2             # measured against the keyframe

KeyframeId place
float32 probability
uint8 pose_kind
geometry_msgs/PoseWithCovariance map_t_base
uint8 camera_pose_kind          # as pose_kind, which also needs the camera's mounting
geometry_msgs/PoseWithCovariance map_t_camera
string label                    # the place's name from `vpr map label`, or empty
