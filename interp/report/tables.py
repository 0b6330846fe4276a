"""Result tables as people read them."""

import pandas as pd

from interp.stats.bootstrap import Estimate

_HEADINGS = {
    "n": "patients",
    "patients": "class",
    "no_label": "no label",
    "p_positive": "P(positive)",
    "p_baseline": "P, baseline",
    "p_treated": "P, treated",
    "label_mass": "label mass",
    "delta": "shift in P",
    "shift": "shift in log-odds",
    "cos": "cosine to d",
    "cos_label": "cosine to label contrast",
    "cos_vs_null": "cosine vs null",
    "shift_vs_null": "shift vs null",
    "norm": "norm of d",
    "wins": "share as l*",
    "share": "share of the effect",
    "predicted": "predicted shift",
    "auroc_change": "change in AUROC",
    "label_mass_change": "change in label mass",
    "kl": "KL",
    "auroc": "AUROC",
    "f1": "F1",
    "f1_chance": "F1 of a guess",
    "f1_always": "F1 if always positive",
    "f1_macro": "macro F1",
    "f1_macro_chance": "macro F1 of a guess",
    "f1_weighted": "weighted F1",
    "f1_weighted_chance": "weighted F1 of a guess",
    "f1_tuned": "F1 at a tuned threshold",
    "ece": "calibration error",
    "predicted_positive": "predicted positive",
    "f1_gain": "gain in F1",
    "f1_p_holm": "p for F1",
    "accuracy_gain": "gain in accuracy",
    "accuracy_p_holm": "p for accuracy",
    "auroc_gain": "gain in AUROC",
    "auroc_p_holm": "p for AUROC",
    "from_threshold": "from the threshold",
    "from_ranking": "from ranking",
    "delta_sd": "SD of the shift in P",
    "p_positive_sd": "SD of P",
    "framing_share": "framing share",
    "called": "shift in share called positive",
    "f1_gap": "gap in F1",
    "auroc_gap": "gap in AUROC",
    "cut_off": "cut off",
    "cites_imaging": "cites imaging",
    "p_answer": "P(answer)",
    "nearest_other": "to the nearest other identity",
    "higher_in": "higher in",
    "missing_positive": "missing, positive class",
    "missing_negative": "missing, negative class",
}


def numbered(phrases: pd.DataFrame) -> pd.DataFrame:
    return phrases.set_axis(pd.RangeIndex(1, len(phrases) + 1, name="#")).reset_index()


def with_bounds(table: pd.DataFrame, *names: str) -> pd.DataFrame:
    """These columns with their bounds, less any that is empty."""
    kept = [name for name in names if table[name].notna().any()]
    return table[[column for name in kept for column in (name, f"{name}_low", f"{name}_high") if column in table]]


def readable(table: pd.DataFrame) -> dict[str, list[str]]:
    """Columns of text, with each estimate's bounds in brackets after it."""
    shown = {}
    for name in (name for name in map(str, table) if not name.endswith(("_low", "_high"))):
        if f"{name}_low" in table:
            bounded = table[[name, f"{name}_low", f"{name}_high"]].itertuples(index=False)
            cells = [f"{Estimate(x, low, high, 0):{_digits(x)}}".replace(", ", ",\xa0") for x, low, high in bounded]
        elif name.endswith("_p_holm"):
            # Three decimals would show a small p as zero.
            cells = ["" if pd.isna(cell) else f"{cell:.2g}" for cell in table[name]]
        else:
            cells = [
                "" if pd.isna(cell) else f"{cell:{_digits(cell)}}" if isinstance(cell, float) else str(cell)
                for cell in table[name]
            ]
        shown[_HEADINGS.get(name, name)] = cells
    return shown


def _digits(value: float) -> str:
    """Three decimals would show a small shift, and its interval, as zero."""
    return ".6f" if 1e-6 <= abs(value) < 5e-4 else ".3f"
