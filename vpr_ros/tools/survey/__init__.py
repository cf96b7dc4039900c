"""`vpr map survey`: where localization will be weak, from a map alone."""
