"""Measure the tuned path's error in log-odds against plain transformers in float32, on real weights and records."""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image

import interp

LABELS = {
    "depression": interp.Answers("Major Depressive Disorder", "Control"),
    "cognition": interp.Answers("Cognitive Decline", "Cognitive Normal"),
}


@torch.no_grad()
def plain_log_odds(model, prompt, answers):
    """The model's own forward pass and head, on the whole positive answer, read where the two answers part."""

    def inputs(label):
        user = [{"type": "text", "text": prompt.user}, *({"type": "image", "image": one} for one in prompt.images)]
        messages = [
            {"role": "system", "content": [{"type": "text", "text": prompt.system}]},
            {"role": "user", "content": user},
            {"role": "assistant", "content": [{"type": "text", "text": answers.opening + label}]},
        ]
        options = {"tokenize": True, "return_dict": True, "return_tensors": "pt", "continue_final_message": True}
        return model.processor.apply_chat_template(messages, processor_kwargs=dict(prompt.image_options), **options)

    positive, negative = inputs(answers.positive[0]), inputs(answers.negative[0])
    pairs = zip(positive["input_ids"][0].tolist(), negative["input_ids"][0].tolist(), strict=False)
    fork, tokens = next((index, pair) for index, pair in enumerate(pairs) if pair[0] != pair[1])
    logits = model.net(**positive.to(model.device, model.net.dtype)).logits[0, fork - 1].float()
    return float(logits[tokens[0]] - logits[tokens[1]])


def cases(data):
    """Each is a list of C1 prompts followed by the same patients' C2 prompts."""
    study = interp.load_study("nhanes-depression", data)
    picture = {"images": (Image.radial_gradient("L").convert("RGB"),), "image_options": {"do_image_splitting": False}}
    for task, answers in LABELS.items():
        asked = replace(study, answers=answers)
        for kind, limit, change in (("text", 24, {}), ("image", 4, picture)):
            listed = [
                one for name in ("C1", "C2") for one in asked.prompts(asked.patients(limit), asked.condition(name))
            ]
            yield task, kind, answers, [replace(one, **change) for one in listed]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder with the NHANES tables")
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-500M-Instruct")
    args = parser.parse_args()
    models = {dtype: interp.load_model(args.model, dtype=dtype) for dtype in ("float32", "bfloat16")}
    rows = []
    for task, kind, answers, prompts in cases(args.data):
        scores = {}
        for dtype, model in models.items():
            scores["plain", dtype] = np.array([plain_log_odds(model, one, answers) for one in prompts])
            with tempfile.TemporaryDirectory() as store:
                scores["interp", dtype] = interp.Runner(model, store).read(prompts, len(prompts), answers).log_odds
        exact = scores.pop(("plain", "float32"))
        for (path, dtype), log_odds in scores.items():
            baseline, treated = np.split(log_odds - exact, 2)
            rows.append(
                {"labels": task, "prompts": kind, "n": len(prompts), "path": path, "dtype": dtype}
                | {"mean_error": np.abs(log_odds - exact).mean(), "max_error": np.abs(log_odds - exact).max()}
                | {"error_of_mean_shift": (treated - baseline).mean(), "patient_sd": np.split(exact, 2)[0].std(ddof=1)}
            )
    table = pd.DataFrame(rows)
    table.to_csv(Path(__file__).with_name("results") / "precision.csv", index=False, float_format="%.2g")
    print(table.to_string(index=False, float_format="{:.2g}".format))


if __name__ == "__main__":
    main()
