KeyframeId match
float32 score
