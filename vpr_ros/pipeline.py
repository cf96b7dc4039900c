"""The algorithm, from an image to its closures.

    image ─► keyframe? ─► describe ─► decide ─► closures
                              └──────► store (searchable once no longer recent)

It knows the stamps of the images, and never the wall clock.
"""

import secrets
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np

from vpr_ros.config import Config
from vpr_ros.core.errors import InputError, StoreError
from vpr_ros.core.frame import Frame
from vpr_ros.core.keyframe import Keyframe, Session
from vpr_ros.core.offload import StandIns, offloaded
from vpr_ros.core.outcome import Outcome
from vpr_ros.core.second_core import SecondCore
from vpr_ros.core.timing import timed
from vpr_ros.decision.decider import Decider, Decision
from vpr_ros.decision.relocalization import Localization, State
from vpr_ros.decision.search import WORD_CANDIDATES
from vpr_ros.decision.session import OpenSession
from vpr_ros.features.appearance import MIN_STEP
from vpr_ros.features.describer import Describer, Description, Points
from vpr_ros.features.pictures import Pictures, load_pictures
from vpr_ros.features.stereo_reading import read_as_shown
from vpr_ros.features.view import View
from vpr_ros.health.audit_log import AuditLog
from vpr_ros.io.calibration.calibrator import Calibrator
from vpr_ros.keyframes.pacing import Attention
from vpr_ros.keyframes.selection import Selected, Selector, Skipped
from vpr_ros.maps.opening import MapOpener
from vpr_ros.maps.places import Ranking
from vpr_ros.matching.candidates import Candidate, ExternalPose, Hint, Query
from vpr_ros.priors.gnss import Receiver
from vpr_ros.priors.prior import HINT_HOLDS_FOR_TRAVEL
from vpr_ros.result import Located, Result

# The map needs no second view of a place if the first agrees this well, by its patches or by its
# inliers. The same place in other light reaches neither. Chosen on the test sequences.
_REDUNDANT_AGREEMENT = 0.5
_REDUNDANT_INLIERS = 60
_REDUNDANT_INLIER_SHARE = 0.2  # of the view's points, if that is more
_NO_SESSION = Session(number=0, uid=0, robot="")  # that of an image which is only looked up


@dataclass(frozen=True)
class _Searched:
    """A keyframe's points, and what the vocabulary tree has found for them."""

    points: Points
    by_words: Ranking


class Pipeline:
    def __init__(self, config: Config, open_maps: MapOpener) -> None:
        self.config = config
        self.calibrator = Calibrator(config)
        self.describer = Describer(config)
        self.stand_ins = _stand_ins(self.describer)
        self.maps = open_maps(config, self.describer.signature)
        self.places = self.maps.own
        self.searched = self.maps.searched
        self.selector = Selector(config, self.describer.mask)
        self.second_core = SecondCore(is_available=config.thread_count() > 1)
        self.current = OpenSession(_NO_SESSION, config.exclude_recent_s)
        self._session_number: int | None = None  # as the selector counts
        self._deciders: dict[int, Decider] = {}  # by camera
        self._audits: dict[int, AuditLog] = defaultdict(AuditLog)  # They outlive a decider's error.
        self._receiver = Receiver()
        self._hint: Hint | None = None
        self.external_pose: ExternalPose | None = None
        self._travel_since_hint = 0.0
        self._unstored = 0  # keyframes that were only localized; their ids follow the map's

    def process(self, frame: Frame, selection: Selected | Skipped) -> Result:
        """Takes what `selector` has made of a frame.

        After an error, the map is sound and the next frame can follow.
        """
        if isinstance(selection, Skipped):
            self._refusal_of_fix(frame)
            return Result(frame.stamp_ns, frame.camera, selection.outcome, selection.detail)
        if selection.session_number != self._session_number:
            self._start_session(selection.session_number)

        refusal = self._refusal_of_fix(frame)
        if refusal:
            pictures = replace(selection.pictures, frame=replace(frame, fix=None))
            selection = replace(selection, pictures=pictures)
        if selection.is_blank:
            return self._keep_blank(selection)
        try:
            with offloaded(self.stand_ins):
                return self._process_keyframe(selection, refusal)
        except BaseException as error:
            # The decider might later close a loop with this keyframe, which the map never got.
            self._deciders.pop(frame.camera, None)
            if isinstance(error, StoreError):
                self.selector.take_next()  # Even a robot that stands still must try again.
            raise

    def _refusal_of_fix(self, frame: Frame) -> str:
        """Why the frame's GNSS position must not be used, or else nothing."""
        if frame.fix is None:
            return ""
        was_broken = self._receiver.is_broken
        refusal = self._receiver.refusal(frame.stamp_ns, frame.fix)
        if self._receiver.is_broken and not was_broken and self._session_number is not None:
            self.places.file.drop_fixes(self.current.session)
        return refusal

    def _process_keyframe(self, selected: Selected, refusal_of_fix: str) -> Result:
        pictures = read_as_shown(selected.pictures, self.calibrator)
        frame = pictures.frame
        self.calibrator.observe(frame, pictures.grey.shape)
        audits = self._audits[frame.camera]
        if audits.starts_anew(frame):
            self._deciders.pop(frame.camera, None)
        decider = self._decider_of(frame.camera)
        audit = audits.audit

        # Leave out the recent keyframes: they look alike, but are no loop.
        before = self.current.first_recent(selected.moving_ns, self.searched.end_id)

        # Describe the image by the network's patches and by local features.
        description, by_words = self._describe(
            self.describer, decider, pictures, selected.change, before
        )

        # Give it its place on the route.
        keyframe = self.current.new_keyframe(self._next_id(), selected, description.step)

        # Retrieve candidates, measure them, follow them over time, and close loops.
        query = Query(
            keyframe,
            description.view,
            description.descriptor,
            before,
            self._hint,
            behind=self.current.first_near(self.searched.end_id),
            external_pose=self.external_pose,
        )
        audit.follow_odometry(frame)
        decision = decider.decide(query, by_words)
        self.selector.attend(frame.camera, self._attention(decider, decision))
        self._travel_since_hint += description.step
        if decision.closures or self._travel_since_hint > HINT_HOLDS_FOR_TRAVEL:
            self._hint = None
        doubt_of_fix = self._receiver.doubt(query, self.searched, bool(decision.closures))

        # Store the keyframe, its closures and its sensors' faults. No other step adds any.
        is_redundant = _is_redundant(query.view, decision.certain_match)
        is_new_view = selected.is_for_the_map and not is_redundant
        self._store(selected, keyframe, description if is_new_view else None, decision)
        self.places.file.set_faults(keyframe.session, frame.camera, audits.faults)
        faults = [fault for fault in audit.faults if fault.covers(keyframe)]
        self.calibrator.reconsider(frame, faults)

        return Result(
            stamp_ns=frame.stamp_ns,
            camera=frame.camera,
            outcome=decision.outcome,
            detail=description.fault or refusal_of_fix or doubt_of_fix,
            keyframe=keyframe,
            descriptor=description.descriptor,
            view=description.view,
            image=pictures.working,
            before=before,
            by_descriptor=decision.by_descriptor,
            by_words=by_words,
            candidates=decision.candidates,
            closures=decision.closures,
            retractions=decision.retractions,
            measurements=decision.measurements,
            localization=decision.localization,
            faults=faults,
        )

    def _attention(self, decider: Decider, decision: Decision) -> Attention:
        if decision.outcome is Outcome.CLOSURE:
            return Attention.FOLLOWING
        if self.config.localize_only or decider.is_following_a_track():
            return Attention.SEARCHING
        return Attention.EXPLORING

    def locate(self, frame: Frame) -> Located:
        """Where in the whole map one image was taken. It leaves no trace."""
        everything = self.searched.end_id
        keyframe = Keyframe(
            everything,
            _NO_SESSION,
            frame.camera,
            frame.frame_id,
            frame.stamp_ns,
            travel=0.0,
            base_T_camera=frame.base_T_camera,
            fix=frame.fix,
            zone=frame.zone,
        )
        pictures = load_pictures(frame)
        if self.selector.is_blank(pictures):
            return Located(keyframe, Localization(State.LOST, [], 1.0, is_recovery=False))

        describer = self.describer.without_memory()
        decider = Decider(self.config, self.searched, is_localizing=True)
        with offloaded(self.stand_ins):
            description, by_words = self._describe(
                describer, decider, pictures, change=1.0, before=everything
            )
            if description.fault:
                raise InputError(description.fault)

            query = Query(keyframe, description.view, description.descriptor, everything)
            return Located(keyframe, decider.decide(query, by_words).localization)

    @timed("describe")
    def _describe(
        self,
        describer: Describer,
        decider: Decider,
        pictures: Pictures,
        change: float,
        before: int,
    ) -> tuple[Description, Ranking]:
        """The vocabulary tree needs only the points, so it is searched while the network runs."""

        def search_by_points() -> _Searched:
            points = describer.points(pictures)
            frame = pictures.frame
            by_words = self.searched.by_words(
                points.features, WORD_CANDIDATES, before, frame.fix, frame.zone
            )
            return _Searched(points, by_words)

        appearance, searched = self.second_core.run_both(
            long=partial(describer.appearance, pictures),
            short=search_by_points,
            in_spare_time=lambda found: decider.prepare(found.points.features, found.by_words),
        )
        return describer.combine(pictures, change, appearance, searched.points), searched.by_words

    @timed("store")
    def _store(
        self,
        selected: Selected,
        keyframe: Keyframe,
        description: Description | None,
        decision: Decision | None = None,
    ) -> None:
        """Without a description, the keyframe becomes a waypoint."""
        if self.config.localize_only:
            self._unstored += 1
            return

        limit = self.places.limit
        has_room = limit is None or limit.make_room()
        if description and has_room:
            jpeg = _jpeg(selected.pictures.image) if self.config.store_images else None
            self.places.add(keyframe, description.view, description.descriptor, jpeg)
        else:
            self.places.add(keyframe, view=None)
        self.current.mark_recent(keyframe, selected.moving_ns)
        retractions = decision.retractions if decision else []
        closures = decision.closures if decision else []
        for closure in retractions:
            self.places.file.retract(closure)
        for closure in closures:
            self.places.file.add_closure(closure)
        for link in decision.unlinks if decision else []:
            self.places.topology.unlink(link.query)
        for link in decision.links if decision else []:
            self.places.topology.link(link.query, link.match)
        if limit:
            limit.count(keyframe, closures, retractions)

    def _keep_blank(self, selected: Selected) -> Result:
        """A blank image is never matched, since all blank images look alike."""
        keyframe = self.current.new_keyframe(self._next_id(), selected, MIN_STEP)
        self._store(selected, keyframe, description=None)
        return Result(keyframe.stamp_ns, keyframe.camera, Outcome.BLANK, keyframe=keyframe)

    def _next_id(self) -> int:
        return self.searched.end_id + self._unstored

    def _decider_of(self, camera: int) -> Decider:
        if camera not in self._deciders:
            self._deciders[camera] = Decider(
                self.config, self.searched, self.config.localize_only, self._audits[camera].audit
            )
        return self._deciders[camera]

    def _start_session(self, session_number: int) -> None:
        uid = secrets.randbits(63)  # SQLite's integers are signed.
        file = self.places.file
        if self.config.localize_only:
            session = Session(self.searched.session_count, uid, self.config.robot)
        else:
            session = file.add_session(uid, self.config.robot)
        self.current = OpenSession(session, self.config.exclude_recent_s)
        self._session_number = session_number
        self._deciders = {}
        self._audits.clear()
        self._receiver = Receiver()
        self.describer.start_session()

    def relocalize(self, hint: Hint | None = None) -> None:
        """Forget where the robot is, and look again at the next frame."""
        self._hint = hint
        self._travel_since_hint = 0.0
        self.selector.take_next()
        for decider in self._deciders.values():
            decider.forget_position()

    def close(self) -> None:
        self.second_core.close()
        self.maps.close()


def _stand_ins(describer: Describer) -> StandIns:
    """The steps that follow the network onto the GPU."""
    if not describer.is_on_gpu:
        return {}
    # Imported only here, so that the vocabulary tree alone never loads torch.
    from vpr_ros.gpu.stand_ins import checked_stand_ins

    return checked_stand_ins("cuda")


def _is_redundant(view: View, match: Candidate | None) -> bool:
    """Whether a view is much like its match."""
    if match is None:
        return False
    enough_inliers = max(_REDUNDANT_INLIERS, _REDUNDANT_INLIER_SHARE * len(view.features.points))
    return match.agreement >= _REDUNDANT_AGREEMENT or match.inliers >= enough_inliers


def _jpeg(image: np.ndarray) -> bytes:
    _, encoded = cv2.imencode(".jpg", image)
    return encoded.tobytes()
