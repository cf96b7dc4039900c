"""Ground truth, metrics and the report."""

from vpr_ros.evaluation.evaluate import evaluate_run
from vpr_ros.evaluation.options import TruthOptions
from vpr_ros.evaluation.summaries import failed_thresholds, summary
from vpr_ros.evaluation.truth.labels import Truth
from vpr_ros.evaluation.truth.loading import load_truth

__all__ = ["Truth", "TruthOptions", "evaluate_run", "failed_thresholds", "load_truth", "summary"]
