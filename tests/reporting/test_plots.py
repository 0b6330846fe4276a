import pandas as pd
import pytest

from interp.io.results import readable
from interp.reporting.style import png, short
from interp.scaffold.plots import plot_shifts


@pytest.mark.parametrize("names", [["$x^$", "plain"], ["plain", "$x^$"]])
def test_no_tick_label_is_read_as_mathematics(names):
    table, drawn = pd.DataFrame({"shift": [1, 2], "shift_low": [0, 1], "shift_high": [2, 3]}), []
    png(lambda ax: drawn.append(plot_shifts(table, names, ax)))
    labels = drawn[0].get_yticklabels()
    assert [one.get_text() for one in labels] == names and not any(one.get_parse_math() for one in labels)


@pytest.mark.parametrize(
    "name, label",
    [
        ("runA/checkpoint-500", "runA/checkpoint-500"),
        ("unsloth/Llama-3.2-11B-Vision-Instruct-bnb-4bit", "\u2026/Llama-3.2-11B-Vision-Instruct-bnb-4bit"),
        ("/home/someone/projects/scaffold/runA/checkpoint-500", "\u2026/projects/scaffold/runA/checkpoint-500"),
        ("org/Some-Very-Long-Name-Of-A-Tuned-Model-Size-110B-Chat", "Some-Very-Long-Name-Of-A-Tuned-Model-Size-\u2026"),
        ("x" * 99, "x" * 44 + "\u2026"),
    ],
)
def test_a_long_name_is_never_cut_inside_a_size(name, label):
    assert short(name) == label


def test_a_small_estimate_does_not_read_as_zero():
    table = pd.DataFrame({"x": [1.8e-4, 0], "x_low": [1.75e-4, 0], "x_high": [1.86e-4, 0]})
    assert readable(table) == {"x": ["0.000180 [0.000175,\xa00.000186]", "0.000 [0.000,\xa00.000]"]}
