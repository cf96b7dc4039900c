"""The units that a column's name may end in, as `x_mm` and `stamp_ns` do."""

NS_PER_UNIT = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9}

_METRIC = {"": 1.0, "micro": 1e-6, "milli": 1e-3, "centi": 1e-2, "kilo": 1e3}
_METRE = ("metre", "metres", "meter", "meters")
METRES_PER_UNIT = {
    **{prefix + word: metres for prefix, metres in _METRIC.items() for word in _METRE},
    **{"m": 1.0, "um": 1e-6, "mm": 1e-3, "cm": 1e-2, "dm": 0.1, "km": 1e3},
    **dict.fromkeys(("ft", "foot", "feet"), 0.3048),
    **dict.fromkeys(("in", "inch", "inches"), 0.0254),
}
