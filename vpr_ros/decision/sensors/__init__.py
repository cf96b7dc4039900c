"""The checks of the sensors against each other, and what their faults do to a pose."""
