KeyframeId id
string frame_id
float64 travel                  # how far the view has moved in this session
int8[] descriptor
