"""Finds the stamps in a folder's file names, and tells them from counters, ids and positions.

One name cannot show what its number means. A reading is accepted only if the stamps that it gives
to the whole folder are spaced as a camera's are.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timezone
from decimal import Decimal
from functools import partial
from itertools import pairwise
from statistics import median_low

from vpr_ros.core.durations import NS_PER_S
from vpr_ros.io.folders.file_names import name_parts, position_in_name
from vpr_ros.io.tables.table import MAX_STAMP_NS
from vpr_ros.io.tables.units import NS_PER_UNIT

# A number is a date if it falls between 2001 and 2050, which it can do in only one unit.
_FIRST_DATE_NS = 10**9 * NS_PER_S
_LAST_DATE_NS = 2_524_608_000 * NS_PER_S
_MIN_STEP_NS = 2 * 10**6  # A counter that is read as milliseconds has steps of half this.
_MAX_STEP_NS = 3600 * NS_PER_S  # Ids that are read as stamps lie days apart.
_MAX_IMAGES_A_SECOND = 120  # More are a clip's frames, which all bear the time of its start.
_MAX_BURST = 10  # images that a camera takes at one press of its button
_MIN_DECIMALS = 3  # of seconds from the start; fewer are as likely "place.view"
# Nanoseconds from the start are known by a steady rate. Few steps between ids are this alike.
_STEADY_SHARE_OF_STEP = 0.1
_MIN_STEADY_STEPS = 4
_MAX_ODD_SHARE = 0.1  # of the names; so few without a stamp are stray files, such as a mask
_MAX_REPEATED_SHARE = 0.1  # A driver repeats a few stamps. Two cameras in one folder repeat half.

_UNIT_WORDS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
_NUMBER = re.compile(r"[0-9]+(?:\.[0-9]+)?")
_WHOLE = re.compile(r"[0-9]+")
_SECONDS_AND_FRACTION = re.compile(
    r"(?<![0-9])([0-9]{10})[-_,]([0-9]{9}|[0-9]{6}|[0-9]{3})(?![0-9])"
)
_SECONDS_AND_NS = re.compile(r"(?<![0-9])([0-9]{10})[-_.]([0-9]{1,9})(?![0-9])")
_WITH_UNIT = re.compile(rf"({_NUMBER.pattern})_?([mun]?s)(?:ec)?(?![a-z0-9])")
_DECIMAL_SECONDS = re.compile(r"(?<![a-su-z0-9.])[0-9]+\.[0-9]+(?![a-z0-9.])")
_DATE_AND_TIME = re.compile(
    r"(?<![0-9])((?:19|20)[0-9]{2})[-_.]?([0-9]{2})[-_.]?([0-9]{2})[-_t ]{0,2}"
    r"([0-9]{2})[-_.:h]?([0-9]{2})[-_.:m]?([0-9]{2})"
    r"(?:\.([0-9]{1,9})|[-_,:s]?([0-9]{9}|[0-9]{6}|[0-9]{3}))?(?![0-9])"
)

_Reader = Callable[[re.Match[str]], int | None]


@dataclass(frozen=True)
class NameStamps:
    stamps_ns: list[int]  # one for each name that is not odd
    meaning: str  # what the names were taken to give
    odd_names: list[str]  # those without a stamp


@dataclass(frozen=True)
class _Reading:
    meaning: str
    pattern: re.Pattern[str]
    read: _Reader  # gives None for a match that is no stamp
    max_step_ns: int = _MAX_STEP_NS
    needs_steady_rate: bool = False
    may_be_counter: bool = False  # Its fraction may count the frames of a clip that starts then.


def stamps_in_names(names: Sequence[str]) -> NameStamps | None:
    texts = [_text_with_time(name) for name in names]
    for reading in _readings(texts):
        matches = [list(reading.pattern.finditer(text)) for text in texts]
        for place in range(max(map(len, matches), default=0)):
            found = [reading.read(each[place]) if place < len(each) else None for each in matches]
            odd = [name for name, stamp in zip(names, found, strict=True) if stamp is None]
            if len(odd) > _MAX_ODD_SHARE * len(names):
                continue
            stamps = _spread_over_seconds([stamp for stamp in found if stamp is not None])
            if _is_spaced_like_images(stamps, reading):
                return NameStamps(stamps, reading.meaning, odd)
    return None


def _text_with_time(name: str) -> str:
    """The part of a name that may hold a stamp."""
    position = position_in_name(name)
    text = f"{position.time}@{position.label}" if position else name_parts(name)[-1]
    return text.lower()


def _readings(texts: list[str]) -> Iterator[_Reading]:
    """From the surest to the least sure."""
    if _has_unpadded_nanoseconds(texts):
        yield _Reading("seconds and nanoseconds since 1970", _SECONDS_AND_NS, _seconds_and_ns)
    yield _Reading(
        "seconds since 1970", _SECONDS_AND_FRACTION, _seconds_and_fraction, may_be_counter=True
    )
    for unit, word in _UNIT_WORDS.items():
        yield _Reading(f"{word} since 1970", _NUMBER, partial(_date_in_unit, unit=unit))

    for read in (_date_with_fraction, _date_and_time):
        yield _Reading(
            "dates and times in UTC", _DATE_AND_TIME, read, MAX_STAMP_NS, may_be_counter=True
        )

    for unit, word in _UNIT_WORDS.items():
        yield _Reading(word, _WITH_UNIT, partial(_in_named_unit, unit=unit))
    if _has_one_varying_decimal(texts):
        yield _Reading("seconds", _DECIMAL_SECONDS, lambda match: _to_ns(match[0], "s"))
    in_ns = partial(_in_unit, unit="ns")
    yield _Reading("nanoseconds", _WHOLE, in_ns, needs_steady_rate=True)


def _has_unpadded_nanoseconds(texts: list[str]) -> bool:
    """Whether a ROS stamp's two numbers were printed as they are, so that 5_50000000 is 5.05 s.

    A decimal fraction of varying length would have lost its last zeros, and kept its first.
    """
    matches = list(filter(None, map(_SECONDS_AND_NS.search, texts)))
    lengths = {len(match[2]) for match in matches}
    if len(lengths) < 2 or max(lengths) < len("999999999"):
        return False
    longer = [match for match in matches if len(match[2]) > 1]
    if any(match[2].startswith("0") for match in longer):
        return False
    return any("." not in match[0] or match[2].endswith("0") for match in longer)


def _has_one_varying_decimal(texts: list[str]) -> bool:
    """A position has two, and in `take1.001` the whole part does not vary."""
    rows = [[each for each in _NUMBER.findall(text) if "." in each] for text in texts]
    if any(len(row) > 1 for row in rows):
        return False
    numbers = [row[0].split(".") for row in rows if row]
    wholes = {whole for whole, _ in numbers}
    return len(wholes) > 1 and any(len(decimals) >= _MIN_DECIMALS for _, decimals in numbers)


def _to_ns(number: str, unit: str) -> int | None:
    stamp_ns = int(Decimal(number) * NS_PER_UNIT[unit])
    return stamp_ns if stamp_ns < MAX_STAMP_NS else None


def _if_date(stamp_ns: int | None) -> int | None:
    return stamp_ns if stamp_ns and _FIRST_DATE_NS <= stamp_ns < _LAST_DATE_NS else None


def _in_unit(match: re.Match[str], unit: str) -> int | None:
    return _to_ns(match[0], unit)


def _date_in_unit(match: re.Match[str], unit: str) -> int | None:
    return _if_date(_in_unit(match, unit))


def _in_named_unit(match: re.Match[str], unit: str) -> int | None:
    return _to_ns(match[1], unit) if match[2] == unit else None


def _seconds_and_fraction(match: re.Match[str]) -> int | None:
    return _if_date(_to_ns(f"{match[1]}.{match[2]}", "s"))


def _seconds_and_ns(match: re.Match[str]) -> int | None:
    return _if_date(int(match[1]) * NS_PER_S + int(match[2]))


def _date_and_time(match: re.Match[str]) -> int | None:
    year, month, day, hour, minute, second = map(int, match.groups()[:6])
    try:
        time = datetime(year, month, day, hour, minute, second, tzinfo=timezone.utc)
    except ValueError:
        return None
    stamp_ns = round(time.timestamp()) * NS_PER_S
    return stamp_ns if stamp_ns >= 0 else None


def _date_with_fraction(match: re.Match[str]) -> int | None:
    whole_ns = _date_and_time(match)
    if whole_ns is None:
        return None
    digits = match[7] or match[8] or "0"
    return whole_ns + int(Decimal(f"0.{digits}") * NS_PER_S)


def _spread_over_seconds(stamps: list[int]) -> list[int]:
    """If names give only whole seconds, the images that share one divide it evenly.

    That is done for a steady stream or a few bursts, and not for clips that share a start time.
    """
    counts = Counter(stamps)
    if len(counts) < 2 or any(stamp % NS_PER_S for stamp in counts):
        return stamps
    is_stream = median_low(_steps(list(counts))) == NS_PER_S
    has_few_bursts = median_low(counts.values()) == 1
    if max(counts.values()) > _MAX_IMAGES_A_SECOND or not (is_stream or has_few_bursts):
        return stamps

    seen: Counter[int] = Counter()
    spread = []
    for stamp in stamps:
        spread.append(stamp + seen[stamp] * NS_PER_S // counts[stamp])
        seen[stamp] += 1
    return spread


def _is_spaced_like_images(stamps: list[int], reading: _Reading) -> bool:
    steps = _steps(stamps)
    if not steps or steps.count(0) > _MAX_REPEATED_SHARE * len(steps):
        return False
    usual = median_low(steps)
    if reading.needs_steady_rate:
        steady = sum(abs(step - usual) <= _STEADY_SHARE_OF_STEP * usual for step in steps)
        if steady < max(_MIN_STEADY_STEPS, len(steps) / 2):
            return False
    if reading.may_be_counter and _are_clips(stamps):
        return False
    return _MIN_STEP_NS <= usual <= reading.max_step_ns


def _are_clips(stamps: list[int]) -> bool:
    """Whether many images share each second, and yet do not go on into the next one."""
    counts = Counter(stamp // NS_PER_S for stamp in stamps)
    goes_on = len(counts) > 1 and median_low(_steps(list(counts))) == 1
    return median_low(counts.values()) > _MAX_BURST and not goes_on


def _steps(stamps: list[int]) -> list[int]:
    return [later - earlier for earlier, later in pairwise(sorted(stamps))]
