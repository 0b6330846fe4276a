"""Synthetic preference pairs, with and without images."""

from collections import Counter

from interp.alignment.pairs import Pair, Pairs, Source
from tests.support.reference import noise_image

LABELS = "Control", "Major Depressive Disorder"
REPLY = '{"category": "%s", "explanation": "%s"}'


def mixed_pairs(train=8, held_out=4, images=True, subject="secret{}"):
    """The first pair has no image, which is all that TRL looks at."""
    rows, pictures = [], {}
    for n in range(train + held_out):
        image = f"{n}.png" if images and n % 3 == 1 else None
        if image:
            pictures[image] = noise_image(n, (60 + 10 * n, 60))
        rows.append(
            Pair(
                subject=subject.format(n),
                label=1 - n % 2,
                split="train" if n < train else "held_out",
                condition="C4" if image else "C2",
                system="You are a clinical assistant.",
                prompt=f"Patient record:\n- age: {20 + 7 * n}",
                image=image,
                chosen=REPLY % (LABELS[1 - n % 2], "The age."),
                rejected=REPLY % (LABELS[1], "The MRI shows atrophy." + " It is wide." * (n % 2)),
                rejected_cut_off=n % 4 == 1,
            )
        )
    source = Source(name="made-up", synthetic=True, positive=LABELS[1], negative=LABELS[0])
    return Pairs(rows, pictures, [source], Counter(), {})
