"""Whether one pair of images proves that it shows one place, with no track to lean on."""

from vpr_ros.features.view import View
from vpr_ros.matching.guided import FAILED_BELOW_INLIERS, RELIGHTINGS, WEAK_SHARE, guided_matches
from vpr_ros.matching.patches import compare_patches, textured
from vpr_ros.matching.proof import ampleness
from vpr_ros.matching.verification import verify

_AMPLE = 0.5
_GUIDED_SHARE = 2 * WEAK_SHARE  # of the points that were looked for


def is_proven(query: View, match: View) -> bool:
    """Both views have patches."""
    assert query.patches is not None and match.patches is not None
    can_tell = textured(query.features.points["xy"], query.size)
    (patches,) = compare_patches(query.patches, [match.patches], can_tell)
    if patches.mirrored > patches.agreement:
        return False

    verification = verify(query.features, match.features)
    if verification.inliers >= FAILED_BELOW_INLIERS:
        proof = verification.proof
        return bool(ampleness(proof.confirmed, proof.coverage, patches.contradicted) >= _AMPLE)

    # Only other light excuses the descriptors.
    guided = guided_matches(query, match)
    if guided is None or not guided.relighting >= max(RELIGHTINGS):  # also for NaN
        return False
    return guided.inliers >= _GUIDED_SHARE * guided.searched
