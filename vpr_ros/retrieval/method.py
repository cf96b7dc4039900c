"""A method is its steps joined by +, as in grid+standardize+pca64.

A number after a step's name sets its size. Steps always run in the order of STEPS.
"""

import math
import re
from dataclasses import dataclass

from vpr_ros.core.errors import ConfigError, InputError
from vpr_ros.features.appearance import DESCRIPTOR_SIZE, PATCH_SIZE

HDC_SIZE = 4096  # Neubert and Schubert's length for hyperdimensional vectors (2021)
THUMBNAIL_SIZE = (64, 32)  # as in Milford and Wyeth's SeqSLAM (2012)
_USUAL_PLUGIN_SIZE = 4096  # NetVLAD's; the true one is known only once the model is loaded

# All vectors and all similarities are in memory at once, at 4 bytes each and in several copies.
MAX_PAIRS = 100_000_000
_MAX_NUMBERS = 400_000_000


@dataclass(frozen=True)
class Step:
    text: str
    needs: str = ""  # what must be extracted from the images for it, as words
    size: int = 0  # the default; 0 if it takes none
    max_size: int = 0
    dimensions: int = 0  # of a descriptor, for each unit of its size


# The default sizes are usual ones in the literature, and were not tuned.
DESCRIPTORS = {
    "grid": Step(
        "DINOv2's patches, averaged in six cells, as the detector does",
        "patches",
        dimensions=DESCRIPTOR_SIZE,
    ),
    "hdc": Step(
        "the patches, each bound to its position, then bundled", "patches", dimensions=HDC_SIZE
    ),
    "vlad": Step(
        "the patches' residuals from N words; ignores position", "patches", 32, 128, PATCH_SIZE
    ),
    "plugin": Step(
        "your model, from -p global_descriptor:=…", "plugin", dimensions=_USUAL_PLUGIN_SIZE
    ),
    "tree": Step("the vocabulary tree on local features", "words"),
    "thumbnails": Step(
        "patch-normalized thumbnails, by absolute differences",
        "thumbnails",
        dimensions=math.prod(THUMBNAIL_SIZE),
    ),
}
ON_VECTORS = {
    "standardize": Step("zero mean and unit deviation in each set"),
    "clusters": Step("the same in each of N clusters of conditions in a set", "", 2, 64),
    "pca": Step("reduce to the database's N principal components", "", 128, 4096),
    "random": Step("reduce to N dimensions by a random projection", "", 512, 4096),
    "sequence": Step("join the vectors of N consecutive images", "", 5, 15),
    "classifier": Step("a linear classifier for each database image"),
}
ON_SIMILARITIES = {
    "intra": Step("average with the N most similar images of the same set", "", 2, 50),
    "rerank": Step("add local matching to each query's best N", "patches", 20, 1000),
    "seqslam": Step("SeqSLAM's lines through N consecutive queries", "", 11, 301),
    "verify": Step(
        "local matching decides on the closures; the similarities stay", "patches views"
    ),
}
STEPS = DESCRIPTORS | ON_VECTORS | ON_SIMILARITIES
_ALTERNATIVES = (("standardize", "clusters"), ("pca", "random"))
_STEP = re.compile(r"([a-z]+)([0-9]{0,9})")

# Of the methods that rank by descriptors alone, and need no order, this has the best mean in
# `python -m benchmarks methods`.
DEFAULT = "hdc+vlad+standardize+classifier+verify"


@dataclass(frozen=True)
class Method:
    sizes: dict[str, int]  # of each of its steps, in the order in which they run

    @staticmethod
    def parse(text: str) -> "Method":
        given: dict[str, int] = {}
        for word in text.lower().split("+"):
            name, size = _read_step(word.strip(), text)
            if name in given:
                raise ConfigError(f"the method {text!r} has {name} twice")
            given[name] = size
        method = Method({name: given[name] for name in STEPS if name in given})
        method._check(text)
        return method

    @staticmethod
    def default(global_descriptor: str) -> "Method":
        """A user's own model is shown as it is, with no step that would change its figures."""
        by_parameter = {"dinov2": DEFAULT, "none": "tree"}
        return Method.parse(by_parameter.get(global_descriptor, "plugin+verify"))

    @property
    def descriptors(self) -> list[str]:
        return [name for name in self.sizes if name in DESCRIPTORS]

    @property
    def needs(self) -> set[str]:
        return {need for name in self.sizes for need in STEPS[name].needs.split()}

    def check_fits(self, database_count: int, query_count: int) -> None:
        """Refuses sets that are too large for it."""
        pairs = (
            max(database_count, query_count) ** 2
            if "intra" in self
            else database_count * query_count
        )
        if pairs > MAX_PAIRS:
            raise InputError(
                f"{self} would compare {pairs:,} pairs of images; the limit is {MAX_PAIRS:,}"
            )

        reduced = self.sizes.get("pca") or self.sizes.get("random") or math.inf
        for_each_image = 0.0
        for name in self.descriptors:
            dimensions = STEPS[name].dimensions * (self.sizes[name] or 1)
            joined = min(dimensions, reduced) * self.sizes.get("sequence", 1)
            for_each_image += max(dimensions, joined)
        numbers = round(for_each_image * (database_count + query_count))
        if numbers > _MAX_NUMBERS:
            raise InputError(
                f"the vectors of {self} would hold {numbers:,} numbers; "
                f"the limit is {_MAX_NUMBERS:,}"
            )

    def __contains__(self, name: str) -> bool:
        return name in self.sizes

    def __str__(self) -> str:
        return "+".join(
            name if size == STEPS[name].size else f"{name}{size}"
            for name, size in self.sizes.items()
        )

    def _check(self, text: str) -> None:
        if not self.descriptors:
            raise ConfigError(f"the method {text!r} needs a descriptor: {', '.join(DESCRIPTORS)}")
        for one, other in _ALTERNATIVES:
            if one in self and other in self:
                raise ConfigError(f"the method {text!r} may have {one} or {other}, but not both")
        on_vectors = [name for name in ON_VECTORS if name in self]
        if on_vectors and self.descriptors == ["tree"]:
            raise ConfigError(f"{on_vectors[0]} works on vectors, and the tree gives only scores")


def _read_step(word: str, method: str) -> tuple[str, int]:
    match = _STEP.fullmatch(word)
    if not match or match[1] not in STEPS:
        raise ConfigError(
            f"the method {method!r} has the unknown step {word!r}; there are {', '.join(STEPS)}"
        )
    name, digits = match.groups()
    step = STEPS[name]
    if not digits:
        return name, step.size
    if not step.size:
        raise ConfigError(f"{name} takes no number, as it has in the method {method!r}")
    if not 1 <= int(digits) <= step.max_size:
        raise ConfigError(
            f"the number after {name} must be from 1 to {step.max_size}, not {digits}"
        )
    return name, int(digits)
