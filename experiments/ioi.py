"""GPT-2 small's indirect-object circuit (Wang et al. 2022), found with plain prompts and no study."""

import random

from keeping import KEPT

import interp

NAMES = ["Mary", "John", "Tom", "Anna", "James", "Sarah", "Paul", "Kate", "David", "Laura", "Mark", "Alice"]
FRAMES = [
    ("When {} and {} went to the store,", " gave a drink to"),
    ("After {} and {} got to the park,", " threw the ball to"),
    ("While {} and {} were working at the office,", " handed a book to"),
    ("Then, {} and {} had lunch at the school. Afterwards,", " passed a note to"),
]


def sentences(count):
    """The subject is named twice, so the other name should follow. Swapping that second mention reverses the answer."""
    draw, prompts, answers = random.Random(0), {"swapped": [], "clean": []}, []
    for _ in range(count):
        (opening, rest), (receiver, subject) = draw.choice(FRAMES), draw.sample(NAMES, 2)
        start = opening.format(*draw.sample([receiver, subject], 2))
        for condition, name in (("swapped", receiver), ("clean", subject)):
            span = len(start), len(f"{start} {name}")
            prompts[condition].append(interp.Prompt(f"{start} {name}{rest}", spans={"repeated name": span}))
        answers.append(interp.Answers(f" {receiver}", f" {subject}", opening="", closing=""))
    return interp.paired_prompts(prompts, answers, fit=0)


def direct(model, block, head):
    """One head's patch with all that comes after it held as it was, so that only its own path to the logits is left."""
    edits = model.patch("clean", layers=block + 1, head=head) + model.patch("swapped", layers=range(1, 13), part="mlp")
    return edits if block == 11 else edits + model.patch("swapped", layers=range(block + 2, 13), part="attention")


def main():
    model, data = interp.load_model("openai-community/gpt2"), sentences(100)
    located = interp.localise(model, data, ("swapped", "clean"), patients=100)
    edits = {f"{block}.{head}": direct(model, block, head) for block in range(12) for head in range(12)}
    tables = {
        "scores": interp.capture(model, data).to_frame().groupby("condition", as_index=False)["log_odds"].mean(),
        "heads": located.heads,
        "direct": interp.sweep_edits(model, data, edits).means().filter(regex="edit|shift").nlargest(144, "shift"),
        "layers": located.to_frame().query("part == 'residual'").filter(regex="^(at|layer|share)"),
    }
    for name, table in tables.items():
        print(table.round(2).to_string(index=False, max_rows=26), end="\n\n")
        table.to_csv(KEPT / f"ioi-{name}.csv", index=False)


if __name__ == "__main__":
    main()
