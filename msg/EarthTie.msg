# Where the map's frame lies on the Earth. The local frame has x east and y north of the origin,
# in an azimuthal equidistant projection of WGS 84.

std_msgs/Header header          # the map frame
float64 latitude_deg            # of the origin
float64 longitude_deg
float64 x_m                     # the map's frame in the local one
float64 y_m
float64 yaw_rad
float64 sigma_m                 # of the tie
