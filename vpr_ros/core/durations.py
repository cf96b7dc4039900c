"""Conversion between seconds, which users give, and integer nanoseconds, which stamps are in."""

NS_PER_S = 10**9


def to_ns(seconds: float) -> int:
    return round(seconds * NS_PER_S)


def to_seconds(duration_ns: int) -> float:
    return float(duration_ns) / NS_PER_S
