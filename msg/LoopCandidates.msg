# Earlier keyframes that look like this one, best first. They are ranked by their patches and points, and most are wrong.
# Recent ones are left out.

std_msgs/Header header          # the query image's
KeyframeId query
LoopCandidate[] candidates
# What the global descriptor and the vocabulary tree have each found by themselves, best first.
RankedKeyframe[] by_descriptor
RankedKeyframe[] by_words
