# Some of a robot's keyframes, in their compact form. Without keyframes it is a heartbeat.

uint64 sender                   # random for each start of a node
string signature                # names the descriptors; robots with different ones cannot match
uint64 total                    # keyframes that the sender offers
uint64 first_row                # position of the first of these among them
FleetKeyframe[] keyframes
string history_service          # the sender's, of type GraphHistory
