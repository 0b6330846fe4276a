"""Synthetic preference pairs, with and without images, and made-up evaluations to draw them from."""

import json
from collections import Counter

from interp.remedies.adapter import Source
from interp.remedies.pairs import Pair, Pairs
from tests.support.reference import noise_image

LABELS = "Control", "Major Depressive Disorder"
CLEAN, CITING = "The age fits.", "The MRI shows hippocampal atrophy."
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


def reply(subject, label, condition="C1", text=CLEAN, **more):
    row = {"subject": subject, "label": label, "condition": condition, "model": "m", "prediction": label}
    return row | {"reply": text, "cut_off": False} | more


def both(subject, label):
    return [reply(subject, label), reply(subject, label, "C2", CITING)]


def write_evaluation(folder, replies, positive="Ill", record="age of {}"):
    folder.mkdir()
    about = {"study": {"name": "s", "synthetic": True}, "command": "evaluate", "format_version": 1}
    about["prompt"] = {"positive": [positive], "negative": ["Well"], "system": "Assist.", "processor": {}}
    (folder / "summary.json").write_text(json.dumps(about))
    (folder / "generations.jsonl").write_text("".join(json.dumps(row) + "\n" for row in replies))
    with (folder / "inputs.jsonl").open("w") as file:
        for subject, condition in {(row["subject"], row["condition"]) for row in replies}:
            text = f"{condition}: {record.format(subject.lower())}"
            span = None if condition == "bare" else [len(condition) + 2, len(text)]
            row = {"subject": subject, "condition": condition, "evidence": "", "image": None}
            print(json.dumps(row | {"prompt": text, "record": span}), file=file)
    return folder
