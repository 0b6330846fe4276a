"""Prompts and vectors for the tests of edits."""

from dataclasses import replace

import torch

from interp import Answers
from interp.prompts.wording import DEFAULT
from tests.support.reference import LABEL_PAIRS

ANSWERS = Answers(*LABEL_PAIRS[0])
RECORDS = ["- Sex: female\n- Age: 61", "- Sex: male\n- Employed: yes\n- Hours of sleep: 7"]
V, W = 2 * torch.randn(2, 32, generator=torch.Generator().manual_seed(0))


def prompt_for(record, condition="C1", images=()):
    prompt = DEFAULT.prompt(DEFAULT.conditions[condition], record, ANSWERS)
    return replace(prompt, images=images, under=lambda name: prompt_for(record, name, images))
