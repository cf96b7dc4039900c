# An accepted loop closure. It may come a few keyframes after its query image, once the loop is confirmed.
# On loop_retractions, it withdraws the closure that has the same query.id and match.id.

uint8 POSE_NONE=0
uint8 POSE_UP_TO_SCALE=1        # the translation has length 1
uint8 POSE_METRIC=2
uint8 POSE_COARSE=3             # in metres, but only as exact as its wide covariance says

std_msgs/Header header          # the query image's stamp and optical frame
builtin_interfaces/Time match_stamp  # the earlier image's stamp
Keyframe query
Keyframe match
bool between_robots             # The two ends are in the maps of two robots of a fleet.

float32 score                   # 0 to 1: how alike the two views are
float64 probability             # that the two keyframes show one place, when the closure was accepted
uint32 inliers                  # local features that agree; may be 0 where appearance alone was verified

uint8 pose_kind
# The pose of query.frame_id in match.frame_id. The covariance is over x, y, z and rotations about the fixed
# x, y and z axes of match.frame_id.
geometry_msgs/PoseWithCovariance match_t_query
