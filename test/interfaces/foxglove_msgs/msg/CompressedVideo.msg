builtin_interfaces/Time timestamp
string frame_id
uint8[] data
string format
