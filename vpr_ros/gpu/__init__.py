"""The heavy steps besides the network, in torch. Tests hold each to the step that it replaces."""
