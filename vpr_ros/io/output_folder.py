"""A folder for results, in which only what an earlier run wrote is ever replaced.

A name does not show whose a file is: users have their own trajectory.txt, and edit params.yaml. So
the folder keeps the SHA-256 of each result, and a file is ours only while it has that checksum.
"""

import hashlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from os.path import expanduser, lexists, realpath
from pathlib import Path

from vpr_ros.core.atomic import move_into_place, staging_folder
from vpr_ros.core.errors import InputError

CHECKSUMS = ".vpr_checksums"  # in the format of sha256sum
SCORE_FILES = ("metrics.json", "report.html")
# Each keyframe's best matches after each stage of the detector, in the order of the stages.
RANKING_FILES = {
    "descriptor": "descriptor_ranking.csv",
    "tree": "tree_ranking.csv",
    "verified": "candidates.csv",
}
# A run clears all of these, also those that it does not write, so that none is later taken
# for one of its results.
RUN_FILES = (
    "closures.csv",
    "frames.csv",
    *RANKING_FILES.values(),
    "localization.csv",
    "map_stamps.txt",
    "descriptors.npz",
    "measurements.npz",
    "trajectory.txt",
    "odometry.txt",
    "graph.g2o",
    "similarity.npy",
    "database.csv",
    "queries.csv",
    "best_matches.csv",
    "multi_matches.csv",
    "params.yaml",
    "run.json",
    *SCORE_FILES,
)


class OutputFolder:
    def __init__(
        self, path: Path, names: Collection[str], inputs: Iterable[Path | str | None] = ()
    ) -> None:
        """Refuses before any work is done if one of the files `names` is an input or not ours."""
        self.path = path
        self._names = names
        if path.exists() and not path.is_dir():
            raise InputError(f"the output folder {path} is a file")

        sources = {realpath(expanduser(source)) for source in inputs if source}
        for name in names:
            if realpath(path / name) in sources:
                raise InputError(
                    f"{path / name} is an input, and a result would replace it: "
                    "choose another folder"
                )
        self._check_ownership()

    @contextmanager
    def replacing(self) -> Iterator[Path]:
        """Yields an empty folder to write to.

        At the end of the block, its files take the place of the earlier ones.
        """
        with staging_folder(self.path, "results") as staging:
            yield staging
            self._check_ownership()

            drafts = list(staging.iterdir())
            earlier = self._recorded()
            written = {_checksum_line(draft) for draft in drafts}
            untouched = {line for line in earlier if _file_name_in(line) not in self._names}

            # While the files change places, both versions count as ours. The next run can then
            # clear up after a kill.
            self._record(earlier | written, staging)
            for name in self._names:
                (self.path / name).unlink(missing_ok=True)
            for draft in drafts:
                move_into_place(draft, self.path / draft.name)
            self._record(untouched | written, staging)

    def _check_ownership(self) -> None:
        recorded = self._recorded()
        present = [self.path / name for name in self._names if lexists(self.path / name)]
        foreign = [
            file.name
            for file in present
            if not file.is_file() or _checksum_line(file) not in recorded
        ]
        if foreign:
            raise InputError(
                f"the results would replace files in {self.path} that are changed or not known "
                f"to be an earlier run's: {', '.join(foreign)}. "
                "Move them, or choose another folder"
            )

    def _recorded(self) -> set[str]:
        file = self.path / CHECKSUMS
        if not file.exists():
            return set()
        return set(file.read_text(errors="replace").splitlines())

    def _record(self, lines: set[str], staging: Path) -> None:
        draft = staging / CHECKSUMS
        draft.write_text("".join(f"{line}\n" for line in sorted(lines)))
        move_into_place(draft, self.path / CHECKSUMS)


def _checksum_line(file: Path) -> str:
    checksum = hashlib.sha256(file.read_bytes()).hexdigest()
    return f"{checksum}  {file.name}"


def _file_name_in(checksum_line: str) -> str:
    _, _, name = checksum_line.partition("  ")
    return name
