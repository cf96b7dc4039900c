"""The algorithm, from an image to its closures.

    image ─► keyframe? ─► describe ─► decide ─► closures
                              └──────► store (searchable once no longer recent)

It knows the stamps of the images, and never the wall clock.
"""

import secrets
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from vpr_ros.config import Config
from vpr_ros.core.compiled import load_all
from vpr_ros.core.errors import InputError, StoreError
from vpr_ros.core.fault import Fault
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
from vpr_ros.health.audit_log import AuditLog
from vpr_ros.io.calibration.calibrator import Calibrator
from vpr_ros.keyframes.pacing import Attention
from vpr_ros.keyframes.selection import Selected, Selector, Skipped
from vpr_ros.maps.opening import MapOpener
from vpr_ros.maps.places import Ranking
from vpr_ros.matching.candidates import ExternalPose, Hint, Query
from vpr_ros.priors.gnss import Receiver
from vpr_ros.priors.prior import HINT_HOLDS_FOR_TRAVEL
from vpr_ros.result import Located, Result
from vpr_ros.storing import Entry, store

_NO_SESSION = Session(number=0, uid=0, robot="")  # that of an image which is only looked up


@dataclass(frozen=True)
class _Searched:
    """A keyframe's points, and what the vocabulary tree has found for them."""

    points: Points
    by_words: Ranking


@dataclass(frozen=True)
class _Described:
    description: Description
    by_words: Ranking


class Pipeline:
    def __init__(self, config: Config, open_maps: MapOpener) -> None:
        self.config = config
        load_all()
        self.calibrator = Calibrator(config)
        self.describer = Describer(config)
        self.stand_ins = _stand_ins(self.describer)
        self.maps = open_maps(config, self.describer.signature)
        self.places = self.maps.own
        self.searched = self.maps.searched
        self.selector = Selector(config, self.describer.masks)
        self.second_core = SecondCore(is_available=config.thread_count() > 1)
        self.current = OpenSession(_NO_SESSION, config.exclude_recent_s)
        self._session_number: int | None = None  # as the selector counts
        self._deciders: dict[int, Decider] = {}  # by rig
        self._audits: dict[int, AuditLog] = defaultdict(AuditLog)  # They outlive a decider's error.
        self._receiver = Receiver()
        self._hint: Hint | None = None
        self.external_pose: ExternalPose | None = None
        self._travel_since_hint = 0.0
        self._unstored = 0  # keyframes that were only localized; their ids follow the map's

    def process(
        self, frames: Sequence[Frame], selections: Sequence[Selected | Skipped], rig: int
    ) -> list[Result]:
        """Takes the frames of one moment, and what `selector` has made of them.

        Moments with the same `rig` share one belief. After an error, the map is sound and the next
        moment can follow.
        """
        selected = [each for each in selections if isinstance(each, Selected)]
        # After a clock's reset, the cameras that come before it still have the old session.
        session_number = max((each.session_number for each in selected), default=None)
        if selected and session_number != self._session_number:
            self._start_session(session_number)

        results = {}
        refusal = self._refusal_of_fix(frames[0])
        moment = []
        for frame, selection in zip(frames, selections, strict=True):
            if isinstance(selection, Skipped):
                outcome, detail = selection.outcome, selection.detail
                results[frame.camera] = Result(frame.stamp_ns, frame.camera, outcome, detail)
            else:
                moment.append(_without_fix(selection) if refusal else selection)
        if moment:
            results |= {each.camera: each for each in self._try_keyframes(moment, rig, refusal)}
        return [results[frame.camera] for frame in frames]

    def _try_keyframes(self, moment: list[Selected], rig: int, refusal_of_fix: str) -> list[Result]:
        usable = [each for each in moment if not each.is_blank]
        if not usable:
            return self._keep_blank(moment, rig)
        try:
            with offloaded(self.stand_ins):
                results = self._process_keyframes(usable, rig, refusal_of_fix)
        except BaseException as error:
            # The decider might later close a loop with this keyframe, which the map never got.
            self._deciders.pop(rig, None)
            if isinstance(error, StoreError):
                self.selector.take_next()  # Even a robot that stands still must try again.
            raise
        blank = [each.pictures.frame for each in moment if each.is_blank]
        return results + [Result(each.stamp_ns, each.camera, Outcome.BLANK) for each in blank]

    def _refusal_of_fix(self, frame: Frame) -> str:
        """Why the frame's GNSS position must not be used, or else nothing."""
        if frame.fix is None:
            return ""
        was_broken = self._receiver.is_broken
        refusal = self._receiver.refusal(frame.stamp_ns, frame.fix)
        if self._receiver.is_broken and not was_broken and self._session_number is not None:
            self.places.file.drop_fixes(self.current.session)
        return refusal

    def _process_keyframes(
        self, moment: list[Selected], rig: int, refusal_of_fix: str
    ) -> list[Result]:
        moment = [self._as_calibrated(each, rig) for each in moment]
        decider = self._decider_of(rig)

        # Leave out the recent keyframes: they look alike, but are no loop.
        before = self.current.first_recent(moment[0].moving_ns, self.searched.end_id)

        # Describe each image by the network's patches and by local features.
        described = [
            self._describe(self.describer, decider, each.pictures, each.change, before)
            for each in moment
        ]
        descriptions = [each.description for each in described]

        # Give them their place on the route.
        steps = [each.step for each in descriptions]
        keyframes = self.current.new_keyframes(self._next_id(), moment, steps, rig)

        # Retrieve candidates, measure them, follow them over time, and close loops.
        queries = [self._query(*each, before) for each in zip(keyframes, descriptions, strict=True)]
        decision = decider.decide(*queries, by_words=[each.by_words for each in described])
        cameras = [each.camera for each in keyframes]
        self.selector.attend(cameras, self._attention(decider, decision))
        self._travel_since_hint += min(steps)
        if decision.closures or self._travel_since_hint > HINT_HOLDS_FOR_TRAVEL:
            self._hint = None
        doubt_of_fix = self._receiver.doubt(queries[0], self.searched, bool(decision.closures))

        # Store the keyframes, their closures and their sensors' faults.
        entries = list(map(Entry, keyframes, moment, descriptions))
        self._store(entries, decision)
        results = []
        for entry, found, by_descriptor in zip(
            entries, described, decision.by_descriptor, strict=True
        ):
            keyframe = entry.keyframe
            result = Result(
                stamp_ns=keyframe.stamp_ns,
                camera=keyframe.camera,
                outcome=decision.outcome,
                detail=found.description.fault or refusal_of_fix or doubt_of_fix,
                keyframe=keyframe,
                descriptor=found.description.descriptor,
                view=found.description.view,
                image=entry.selected.pictures.working,
                before=before,
                by_descriptor=by_descriptor,
                by_words=found.by_words,
                faults=self._store_faults(keyframe, entry.selected.pictures.frame),
            )
            results.append(_with(result, decision) if keyframe is decision.keyframe else result)
        return results

    def _as_calibrated(self, selected: Selected, rig: int) -> Selected:
        """Also shows the frame to its camera's calibration and audit."""
        pictures = read_as_shown(selected.pictures, self.calibrator)
        frame = pictures.frame
        self.calibrator.observe(frame, pictures.grey.shape)
        audits = self._audits[frame.camera]
        if audits.starts_anew(frame):
            self._deciders.pop(rig, None)
        audits.audit.follow_odometry(frame)
        return replace(selected, pictures=pictures)

    def _query(self, keyframe: Keyframe, description: Description, before: int) -> Query:
        return Query(
            keyframe,
            description.view,
            description.descriptor,
            before,
            self._hint,
            behind=self.current.first_near(self.searched.end_id),
            external_pose=self.external_pose,
        )

    def _store_faults(self, keyframe: Keyframe, frame: Frame) -> list[Fault]:
        """Returns those that cover the keyframe."""
        audits = self._audits[keyframe.camera]
        self.places.file.set_faults(keyframe.session, keyframe.camera, audits.faults)
        faults = [fault for fault in audits.audit.faults if fault.covers(keyframe)]
        self.calibrator.reconsider(frame, faults)
        return faults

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
            found = self._describe(describer, decider, pictures, change=1.0, before=everything)
            description = found.description
            if description.fault:
                raise InputError(description.fault)

            query = Query(keyframe, description.view, description.descriptor, everything)
            return Located(keyframe, decider.decide(query, by_words=[found.by_words]).localization)

    @timed("describe")
    def _describe(
        self,
        describer: Describer,
        decider: Decider,
        pictures: Pictures,
        change: float,
        before: int,
    ) -> _Described:
        """The vocabulary tree needs only the points, so it is searched while the network runs."""

        def search_by_points() -> _Searched:
            points = describer.points(pictures)
            frame = pictures.frame
            by_words = self.searched.by_words(
                points.features, WORD_CANDIDATES, before, frame.fix, frame.zone
            )
            return _Searched(points, by_words)

        if pictures.frame.done_ahead:  # The other cores are busy with later frames.
            searched = search_by_points()
            appearance = describer.appearance(pictures)
        else:
            appearance, searched = self.second_core.run_both(
                long=partial(describer.appearance, pictures),
                short=search_by_points,
                in_spare_time=lambda found: decider.prepare(found.points.features, found.by_words),
            )
        description = describer.combine(pictures, change, appearance, searched.points)
        return _Described(description, searched.by_words)

    @timed("store")
    def _store(self, moment: list[Entry], decision: Decision | None = None) -> None:
        if self.config.localize_only:
            self._unstored += len(moment)
            return
        store(self.places, self.config, moment, decision)
        for entry in moment:
            self.current.mark_recent(entry.keyframe, entry.selected.moving_ns)

    def _keep_blank(self, moment: list[Selected], rig: int) -> list[Result]:
        """A blank image is never matched, since all blank images look alike."""
        steps = [MIN_STEP] * len(moment)
        keyframes = self.current.new_keyframes(self._next_id(), moment, steps, rig)
        self._store(list(map(Entry, keyframes, moment)))
        return [
            Result(each.stamp_ns, each.camera, Outcome.BLANK, keyframe=each) for each in keyframes
        ]

    def _next_id(self) -> int:
        return self.searched.end_id + self._unstored

    def _decider_of(self, rig: int) -> Decider:
        if rig not in self._deciders:
            is_localizing = self.config.localize_only
            self._deciders[rig] = Decider(self.config, self.searched, is_localizing, self._audits)
        return self._deciders[rig]

    def _start_session(self, session_number: int | None) -> None:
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
    # Imported only here, since the CPU's path needs no torch.
    from vpr_ros.gpu.stand_ins import checked_stand_ins

    return checked_stand_ins("cuda")


def _without_fix(selected: Selected) -> Selected:
    frame = replace(selected.pictures.frame, fix=None)
    return replace(selected, pictures=replace(selected.pictures, frame=frame))


def _with(result: Result, decision: Decision) -> Result:
    """Of a rig's results, only one gets what was decided of the moment."""
    return replace(
        result,
        candidates=[each.candidate for each in decision.compared],
        compared_with=[each.query.keyframe for each in decision.compared],
        closures=decision.closures,
        retractions=decision.retractions,
        measurements=decision.measurements,
        localization=decision.localization,
    )
