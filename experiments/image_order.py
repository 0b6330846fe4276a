"""Can a model see an image in each place of the prompt? It is asked for the colour of a drawn square."""

import argparse

import numpy as np
import pandas as pd
from keeping import KEPT, SMALL
from PIL import Image, ImageDraw
from sklearn.metrics import roc_auc_score

import interp

IS_RED = [1, 0] * 8
ANSWERS = interp.Answers("Red", "Blue", opening="", closing=".")


def squares():
    """Synthetic images, each with one square at a seeded place."""
    random = np.random.default_rng(0)
    for is_red in IS_RED:
        image, (left, top) = Image.new("RGB", (256, 256), "white"), random.integers(20, 100, 2)
        ImageDraw.Draw(image).rectangle((left, top, left + 120, top + 120), "red" if is_red else "blue")
        yield image


def auroc(model, **layout):
    prompts = [interp.Prompt("Is the square red or blue?", images=(image,), **layout) for image in squares()]
    return roc_auc_score(IS_RED, interp.capture_prompts(model, {"asked": prompts}, ANSWERS).log_odds[0])


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    model = SMALL.load()
    rows = [
        {"model": SMALL.name, "image_position": position, "image_splitting": splits, "synthetic_images": len(IS_RED)}
        | {
            "auroc": auroc(
                model, image_position=position, image_options={} if splits else {"do_image_splitting": False}
            )
        }
        for splits in (False, True)
        for position in ("first", "last")
    ]
    pd.DataFrame(rows).to_csv(KEPT / "image_order.csv", index=False)
    print(pd.DataFrame(rows).to_string(index=False))


if __name__ == "__main__":
    main()
