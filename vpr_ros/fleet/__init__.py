"""Several robots: matching another's keyframes, and the store. The pipeline does not import this.

The messages between robots are sent by nodes/loop_closure/fleet.py.
"""
