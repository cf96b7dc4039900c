KeyframeId id
string frame_id
string zone                     # the floor or building; empty if unknown
float64 travel                  # how far the view has moved in this session
int8[] descriptor
