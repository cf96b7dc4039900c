"""The units that a column's name may end in, as `x_mm` and `stamp_ns` do."""

NS_PER_UNIT = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9}

_METRIC = {"": 1.0, "milli": 1e-3, "centi": 1e-2, "kilo": 1e3}
METRES_PER_UNIT = {
    **{f"{prefix}{word}": m for prefix, m in _METRIC.items() for word in ("metres", "meters")},
    **{"m": 1.0, "mm": 1e-3, "cm": 1e-2, "dm": 0.1, "km": 1e3},
    **{"ft": 0.3048, "feet": 0.3048, "in": 0.0254, "inches": 0.0254},
}
