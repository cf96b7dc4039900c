KeyframeId match
float32 score                   # 0 to 1: the ranking
float32 descriptor_score        # cosine of the global descriptors; 0 if they did not propose it
float32 word_score              # of the vocabulary tree; 0 if it did not propose it
float64 probability             # that the camera is at its place
