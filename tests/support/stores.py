"""Twelve prompts, run through a store."""

from interp import Answers, Prompt, Runner

ANSWERS = Answers("Major Depressive Disorder", "Control")
PROMPTS = [Prompt(f"{age} years old. Patient record: Sex: female") for age in range(20, 32)]


def run(model, store, prompts=PROMPTS, answers=ANSWERS, budget=40):
    runner = Runner(model, store, token_budget=budget)
    return runner.read(prompts, len(prompts), answers), (runner.prompts_computed, runner.prompts_cached)


def shards(store):
    return sorted(store.rglob("*.safetensors"))
