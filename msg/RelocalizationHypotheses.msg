# Where in the map the robot may be, most probable first.

uint8 LOST=0
uint8 AMBIGUOUS=1
uint8 LOCALIZED=2               # the first hypothesis is verified

std_msgs/Header header          # the image's stamp, and the map frame
KeyframeId query
uint8 state
RelocalizationHypothesis[] hypotheses
float32 not_in_map_probability  # adds up to 1 with those of the hypotheses

bool has_odometry
geometry_msgs/Pose odom_t_base  # at the image's stamp
