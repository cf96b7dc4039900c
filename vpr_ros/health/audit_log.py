"""The audits of one camera in one session. A change in how its images are read starts a new one."""

from dataclasses import replace

from vpr_ros.core.fault import Fault
from vpr_ros.core.frame import Frame
from vpr_ros.health.audit import Audit


class AuditLog:
    def __init__(self) -> None:
        self.audit = Audit()
        self._ended: list[Fault] = []  # of the earlier audits
        self._is_rectified: bool | None = None  # as the latest keyframe was read

    @property
    def faults(self) -> list[Fault]:
        return self._ended + self.audit.faults

    def starts_anew(self, frame: Frame) -> bool:
        """Takes each keyframe's frame. Faults that showed through one lens end with that lens."""
        has_changed = self._is_rectified not in (None, frame.is_rectified)
        self._is_rectified = frame.is_rectified
        if not has_changed or not self.audit.faults:
            return False
        for fault in self.audit.faults:
            self._ended.append(replace(fault, until_ns=fault.until_ns or frame.stamp_ns - 1))
        self.audit = Audit()
        return True
