"""A mechanistic interpretability workbench for vision-language models.

Names are imported on first use, since torch and transformers take seconds to load.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from interp.alignment.comparing import compare_remedies as compare_remedies
    from interp.alignment.comparison import CompareSettings as CompareSettings
    from interp.alignment.pairing import build_pairs as build_pairs
    from interp.alignment.pairs import load_pairs as load_pairs
    from interp.alignment.pairs import pairs_from_rows as pairs_from_rows
    from interp.alignment.settings import TrainSettings as TrainSettings
    from interp.alignment.training import train_adapter as train_adapter
    from interp.errors import InterpError as InterpError
    from interp.evaluation.grid import read_grid as read_grid
    from interp.evaluation.metrics import compute_metrics as compute_metrics
    from interp.evaluation.plan import plan_evaluation as plan_evaluation
    from interp.evaluation.rating.draw import draw_rating_sheet as draw_rating_sheet
    from interp.evaluation.rating.files import write_ratings as write_ratings
    from interp.evaluation.rating.ratings import read_ratings as read_ratings
    from interp.evaluation.run import run_evaluation as run_evaluation
    from interp.evaluation.settings import EvalSettings as EvalSettings
    from interp.explorer.opening import explore as explore
    from interp.figures.drawing import draw_figures as draw_figures
    from interp.model.edit_blocks import Edits as Edits
    from interp.model.loading import load_model as load_model
    from interp.model.model import Model as Model
    from interp.model.spec import ModelSpec as ModelSpec
    from interp.mri.scans import measure_scans as measure_scans
    from interp.mri.scans import synthetic_scan as synthetic_scan
    from interp.overreach.audit import score_responses as score_responses
    from interp.overreach.grid import specification_grid as specification_grid
    from interp.overreach.guard import screen_requests as screen_requests
    from interp.overreach.mechanism import MechanismSettings as MechanismSettings
    from interp.overreach.mechanism import trace_overreach as trace_overreach
    from interp.overreach.requests import AuditSettings as AuditSettings
    from interp.overreach.requests import ask_about_faces as ask_about_faces
    from interp.overreach.stimuli import load_stimuli as load_stimuli
    from interp.overreach.validation import check_stimuli as check_stimuli
    from interp.overreach.wording import AuditWording as AuditWording
    from interp.overview.overview import describe_cohort as describe_cohort
    from interp.prompts.phrases import Phrase as Phrase
    from interp.prompts.prompt import Answers as Answers
    from interp.prompts.prompt import Prompt as Prompt
    from interp.prompts.wording import Condition as Condition
    from interp.report.alignment.comparison import write_comparison as write_comparison
    from interp.report.alignment.pairs import write_pairs as write_pairs
    from interp.report.alignment.training import write_training as write_training
    from interp.report.cohort import write_overview as write_overview
    from interp.report.evaluation.files import write_evaluation as write_evaluation
    from interp.report.mri import write_scans as write_scans
    from interp.report.overreach.audit import write_audit as write_audit
    from interp.report.overreach.guard import write_screening as write_screening
    from interp.report.overreach.mechanism import write_mechanism as write_mechanism
    from interp.report.overreach.responses import write_responses as write_responses
    from interp.report.overreach.stimuli import write_stimulus_check as write_stimulus_check
    from interp.report.scaffold.files import write_run as write_run
    from interp.report.steering.files import write_steering as write_steering
    from interp.runner.cluster import Cluster as Cluster
    from interp.runner.runner import Runner as Runner
    from interp.runner.spread import ClusterRunner as ClusterRunner
    from interp.runner.tracing import to_nnsight as to_nnsight
    from interp.scaffold.capture import capture as capture
    from interp.scaffold.capture import capture_prompts as capture_prompts
    from interp.scaffold.captured import Captured as Captured
    from interp.scaffold.causal import causal_test as causal_test
    from interp.scaffold.curve import fit_response_curve as fit_response_curve
    from interp.scaffold.direction import Direction as Direction
    from interp.scaffold.direction import load_direction as load_direction
    from interp.scaffold.direction import scaffold_direction as scaffold_direction
    from interp.scaffold.lens import logit_lens as logit_lens
    from interp.scaffold.null import null_test as null_test
    from interp.scaffold.paraphrases import paraphrase_shifts as paraphrase_shifts
    from interp.scaffold.patching import localise as localise
    from interp.scaffold.probe import probe_phrases as probe_phrases
    from interp.scaffold.replies import generate_replies as generate_replies
    from interp.scaffold.run import Settings as Settings
    from interp.scaffold.run import run_scaffold as run_scaffold
    from interp.scaffold.shift import confidence_shift as confidence_shift
    from interp.scaffold.steer_run import SteerSettings as SteerSettings
    from interp.scaffold.steer_run import run_steering as run_steering
    from interp.scaffold.steering import steering_map as steering_map
    from interp.scaffold.sweep import sweep_edits as sweep_edits
    from interp.scaffold.tokens import top_tokens as top_tokens
    from interp.study.draft import draft_study as draft_study
    from interp.study.loading import load_study as load_study
    from interp.study.study import Study as Study

_HOMES = {
    "CompareSettings": "alignment.comparison",
    "compare_remedies": "alignment.comparing",
    "build_pairs": "alignment.pairing",
    "load_pairs": "alignment.pairs",
    "pairs_from_rows": "alignment.pairs",
    "TrainSettings": "alignment.settings",
    "train_adapter": "alignment.training",
    "InterpError": "errors",
    "read_grid": "evaluation.grid",
    "compute_metrics": "evaluation.metrics",
    "plan_evaluation": "evaluation.plan",
    "draw_rating_sheet": "evaluation.rating.draw",
    "write_ratings": "evaluation.rating.files",
    "read_ratings": "evaluation.rating.ratings",
    "run_evaluation": "evaluation.run",
    "EvalSettings": "evaluation.settings",
    "explore": "explorer.opening",
    "draw_figures": "figures.drawing",
    "Edits": "model.edit_blocks",
    "load_model": "model.loading",
    "Model": "model.model",
    "ModelSpec": "model.spec",
    "to_nnsight": "runner.tracing",
    "measure_scans": "mri.scans",
    "synthetic_scan": "mri.scans",
    "score_responses": "overreach.audit",
    "specification_grid": "overreach.grid",
    "screen_requests": "overreach.guard",
    "MechanismSettings": "overreach.mechanism",
    "trace_overreach": "overreach.mechanism",
    "AuditSettings": "overreach.requests",
    "ask_about_faces": "overreach.requests",
    "load_stimuli": "overreach.stimuli",
    "check_stimuli": "overreach.validation",
    "AuditWording": "overreach.wording",
    "describe_cohort": "overview.overview",
    "Phrase": "prompts.phrases",
    "Answers": "prompts.prompt",
    "Prompt": "prompts.prompt",
    "Condition": "prompts.wording",
    "write_comparison": "report.alignment.comparison",
    "write_pairs": "report.alignment.pairs",
    "write_training": "report.alignment.training",
    "write_overview": "report.cohort",
    "write_evaluation": "report.evaluation.files",
    "write_scans": "report.mri",
    "write_audit": "report.overreach.audit",
    "write_responses": "report.overreach.responses",
    "write_screening": "report.overreach.guard",
    "write_mechanism": "report.overreach.mechanism",
    "write_stimulus_check": "report.overreach.stimuli",
    "write_run": "report.scaffold.files",
    "write_steering": "report.steering.files",
    "Cluster": "runner.cluster",
    "Runner": "runner.runner",
    "ClusterRunner": "runner.spread",
    "capture": "scaffold.capture",
    "capture_prompts": "scaffold.capture",
    "Captured": "scaffold.captured",
    "causal_test": "scaffold.causal",
    "fit_response_curve": "scaffold.curve",
    "Direction": "scaffold.direction",
    "load_direction": "scaffold.direction",
    "scaffold_direction": "scaffold.direction",
    "logit_lens": "scaffold.lens",
    "null_test": "scaffold.null",
    "paraphrase_shifts": "scaffold.paraphrases",
    "localise": "scaffold.patching",
    "probe_phrases": "scaffold.probe",
    "generate_replies": "scaffold.replies",
    "Settings": "scaffold.run",
    "run_scaffold": "scaffold.run",
    "confidence_shift": "scaffold.shift",
    "SteerSettings": "scaffold.steer_run",
    "run_steering": "scaffold.steer_run",
    "steering_map": "scaffold.steering",
    "sweep_edits": "scaffold.sweep",
    "top_tokens": "scaffold.tokens",
    "draft_study": "study.draft",
    "load_study": "study.loading",
    "Study": "study.study",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'interp' has no attribute {name!r}")
    return getattr(import_module(f"interp.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
