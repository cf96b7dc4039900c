"""The sensors check each other, and their faults weaken the poses. It only reads the map."""
