"""Which of a rig's cameras join the one that has made a keyframe of video.

Each costs as much as a camera by itself, so they take turns.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence


class Turns:
    def __init__(self) -> None:
        # Both by whether the keyframes are stored.
        self._keyframes: Counter[bool] = Counter()
        self._latest: dict[bool, Counter[int]] = defaultdict(Counter)  # each camera's last turn

    def resting(self, cameras: Sequence[int], is_stored: bool) -> set[int]:
        """A map needs each camera at every other keyframe. To find the place, one more will do."""
        self._keyframes[is_stored] += 1
        number = self._keyframes[is_stored]
        count = max((len(cameras) + number % 2) // 2, 1) if is_stored else 1

        latest = self._latest[is_stored]
        longest_idle_first = sorted(cameras, key=latest.__getitem__)
        for camera in longest_idle_first[:count]:
            latest[camera] = number
        return set(longest_idle_first[count:])
