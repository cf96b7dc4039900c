std_msgs/Header header
int32 ref_id
