# Earlier keyframes that look like this one, best first. Not verified: most are wrong. Recent ones are left out.

std_msgs/Header header          # the query image's
KeyframeId query
LoopCandidate[] candidates
