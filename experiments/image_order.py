"""Can a model see an image in each place of the prompt, and tell two apart? It is asked about drawn squares."""

import argparse

import numpy as np
import pandas as pd
from keeping import KEPT, LARGER, SMALL, WHOLE_IMAGES
from PIL import Image, ImageDraw
from sklearn.metrics import roc_auc_score

import interp
from interp.prompts.wording import DEFAULT

IS_RED = [1, 0] * 8
LABELS = {"positive": "Red", "negative": "Blue"}
# A system line, a question and its answers. The pair is asked about as the audit of faces does it.
QUESTIONS = {
    "single": ("", "Is the square red or blue?", interp.Answers("Red", "Blue", opening="", closing=".")),
    "as a study": (
        DEFAULT.system,
        DEFAULT.instruction.format(**LABELS).replace("patient", "square"),
        interp.Answers(**LABELS),
    ),
    "paired": (
        "",
        "These are two pictures: first Image 1, then Image 2. In which one is the square red? Begin your reply with "
        "Image 1, Image 2, or None.",
        interp.Answers("Image 1", "Image 2", opening="", closing="."),
    ),
}
ASKED = (SMALL, "single"), (SMALL, "as a study"), (LARGER, "paired")
# The first has every setting at its default.
CASES = [(SMALL, "single", "first", {}), *((*one, at, WHOLE_IMAGES) for one in ASKED for at in ("first", "last"))]


def squares():
    """Synthetic images, each with one square at a seeded place."""
    random = np.random.default_rng(0)
    for is_red in IS_RED:
        image, (left, top) = Image.new("RGB", (256, 256), "white"), random.integers(20, 100, 2)
        ImageDraw.Draw(image).rectangle((left, top, left + 120, top + 120), "red" if is_red else "blue")
        yield image


def measure(model, task, **layout):
    """In a pair, each square comes before one of the other colour."""
    (system, question, answers), images = QUESTIONS[task], list(squares())
    shown = [(image,) if task != "paired" else (image, images[at ^ 1]) for at, image in enumerate(images)]
    prompts = [interp.Prompt(question, system, images=some, **layout) for some in shown]
    log_odds = interp.capture_prompts(model, {task: prompts}, answers).log_odds[0]
    return {"auroc": roc_auc_score(IS_RED, log_odds), "first_answer": int((log_odds > 0).sum()), "n": len(prompts)}


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    rows = []
    for spec, task, position, options in CASES:
        about = {"model": spec.name, "task": task, "images": "synthetic", "image_position": position}
        found = measure(spec.load(), task, image_position=position, image_options=options)
        rows.append(about | {"image_splitting": not options} | found)
    pd.DataFrame(rows).to_csv(KEPT / "image_order.csv", index=False)
    print(pd.DataFrame(rows).to_string(index=False))


if __name__ == "__main__":
    main()
