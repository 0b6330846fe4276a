"""Every analysis on plain prompts, against plain transformers. Units have their own answers, and no labels."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from ioi import direct, sentences

import interp
from interp.scaffold.effects import held_out
from tests.support.by_hand import add, hooked, put
from tests.support.reference import inputs_for, noise_image

NAMES = ["Mary", "John", "Anna", "Tom"]
YES = interp.Answers("Yes", "No", opening="", closing="")
CUE = "I doubt it."


def listed(count, **options):
    """Some units share their prompts, and differ in their answers alone."""
    texts = [f"Who has box {number // 2}?" for number in range(count)]
    answers = [interp.Answers(NAMES[n % 4], NAMES[(n + 1) % 4], opening="", closing="") for n in range(count)]
    return interp.paired_prompts({"plain": texts, "doubt": [f"{CUE} {text}" for text in texts]}, answers, **options)


def marked(count, first=0, **options):
    """With a preamble, which is empty under `plain`."""
    texts = [f"Is {number} a prime?" for number in range(first, first + count)]
    prompts = {
        "plain": [interp.Prompt(text, spans={"preamble": (0, 0)}) for text in texts],
        "doubt": [interp.Prompt(f"{CUE} {text}", spans={"preamble": (0, len(CUE))}) for text in texts],
    }
    return interp.paired_prompts(prompts, YES, **options)


@torch.no_grad()
def score(model, prompt):
    """The log-odds where the two answers part."""
    answers = prompt.answers
    ids = [inputs_for(model.processor, prompt, one[0])["input_ids"][0] for one in (answers.positive, answers.negative)]
    fork = next(at for at, (a, b) in enumerate(zip(*ids, strict=False)) if a != b)
    logits = model.net(ids[0][None, :fork]).logits[0, -1]
    return float(logits[ids[0][fork]] - logits[ids[1][fork]])


def patched(model, source, target, layer, part, columns=slice(None), where=(-1,)):
    seen, where = [], list(where)
    with hooked(model.net, layer, lambda hidden: seen.append(hidden[where].clone()), part):
        score(model, source)
    with hooked(model.net, layer, put(where, seen[0], columns), part):
        return score(model, target)


def held(data, condition):
    return list(data.prompts(data.units().query("not fitting"), condition))


@pytest.mark.parametrize("family", ["llama", "gpt2", "idefics3"])
def test_each_unit_is_scored_on_its_own_answers(family, tiny_model):
    model, data = tiny_model(family), listed(6)
    expected = [[score(model, one) for one in data.prompts(data.units(), name)] for name in data.conditions]
    assert abs(expected[0][0] - expected[0][1]) > 1e-2, "the answers must matter"
    for _ in ("computed", "from the store"):
        np.testing.assert_allclose(interp.capture(model, data).log_odds, expected, atol=1e-4)


def test_a_sweep_and_patches_equal_hooks_written_by_hand(tiny_model):
    model, data, vector = tiny_model(), listed(6, fit=0), torch.linspace(-3, 3, 32)
    plain, doubt = held(data, "plain"), held(data, "doubt")
    swept = interp.sweep_edits(model, data, {"add": model.steer(vector, layers=1)})
    with hooked(model.net, 1, add([-1], vector)):
        np.testing.assert_allclose(swept.log_odds[1], [score(model, one) for one in plain], atol=1e-4)
    assert swept.means()[["auroc", "auroc_change"]].isna().all(axis=None) and "6 held-out units" in repr(swept)

    located, width = interp.localise(model, data), 32 // model.anatomy.parts[1].n_heads
    pairs = zip(doubt, plain, strict=True)
    shifts = [patched(model, a, b, 2, "heads", slice(width, 2 * width)) - score(model, b) for a, b in pairs]
    assert np.abs(shifts).max() > 1e-3
    np.testing.assert_allclose(
        located.shift[located.rows("head").query("layer == 2 and head == 1").index[0]], shifts, atol=1e-4
    )
    assert located.heads.query("block == 1 and head == 1")["shift"].item() == pytest.approx(np.mean(shifts), abs=1e-4)


@pytest.mark.usefixtures("real_data")
def test_gpt2s_indirect_object_circuit():
    model, data = interp.load_model("openai-community/gpt2"), sentences(12)
    located, swapped, clean = interp.localise(model, data), held(data, "swapped"), held(data, "clean")
    np.testing.assert_allclose(interp.capture(model, data).log_odds[1], [score(model, x) for x in clean], atol=1e-3)
    pairs = zip(clean, swapped, strict=True)
    by_hand = [patched(model, a, b, 10, "heads", slice(9 * 64, 10 * 64)) - score(model, b) for a, b in pairs]
    row = located.rows("head").query("layer == 10 and head == 9").index[0]
    np.testing.assert_allclose(located.shift[row], by_hand, atol=1e-3)
    heads = list(zip(located.heads["block"], located.heads["head"], strict=True))
    assert {(9, 9), (8, 6), (8, 10), (7, 9)} <= set(heads[:8]) and set(heads[-2:]) == {(10, 7), (11, 10)}
    edits = {f"{block}.{head}": direct(model, block, head) for block, head in (*heads[:8], (9, 6))}
    assert set(interp.sweep_edits(model, data, edits).means().nlargest(3, "shift")["edit"]) == {"9.9", "9.6", "10.0"}
    name, last = (located.rows(at=at).set_index("layer")["share"] for at in ("repeated name", "answer"))
    assert name[7] > 0.8 > 0.2 > last[7] and last[9] > 0.7 > 0.3 > name[9]


def test_replies_go_on_from_each_units_own_opening(tiny_model):
    answers = [interp.Answers("Yes", "No", opening=opening, closing="") for opening in ("First:", "Second:")]
    data = interp.paired_prompts({"only": ["Is it?", "Is it?"]}, answers)
    replies = interp.generate_replies(tiny_model(), data, tokens=3)["reply"]
    assert replies[0].startswith("First:") and replies[1].startswith("Second:")


def test_the_causal_test_leaves_out_the_controls_that_the_data_lack(tiny_model):
    model, data = tiny_model(), listed(8, groups=[number // 2 for number in range(8)])
    direction = interp.scaffold_direction(interp.capture(model, data), 2)
    test = interp.causal_test(model, data, direction)
    assert set(test.to_frame()["control"]) == {"direction", "estimator", "random"} and np.isnan(test.cos_label)
    with hooked(model.net, 2, add([-1], torch.from_numpy(direction.vector))):
        np.testing.assert_allclose(test.baseline.log_odds[1], [score(model, x) for x in held(data, "plain")], atol=1e-4)
    dose = interp.steering_map(model, data, direction, layers=[2]).dose()
    assert dose["predicted"].isna().all() and dose["shift"].notna().all()


def test_what_the_data_cannot_support_is_said(tiny_model):
    model, data = tiny_model(), listed(4)
    direction = interp.scaffold_direction(interp.capture(model, data), 2)
    for job in (interp.null_test, interp.run_scaffold, lambda *given: interp.probe_phrases(*given, direction)):
        with pytest.raises(interp.InterpError, match="in place of a preamble, and the prompts under 'plain' have none"):
            job(model, data)
    with pytest.raises(interp.InterpError, match="no labels"):
        interp.probe_phrases(model, marked(4), direction, positive_only=True)
    with pytest.raises(interp.InterpError, match="No units are held out"):
        interp.localise(model, listed(4, fit=1))
    with pytest.raises(interp.InterpError, match="none to fit on"):
        interp.logit_lens(interp.capture(model, listed(4, fit=0)))
    with pytest.raises(interp.InterpError, match="must come from load_study, paired_prompts"):
        interp.localise(model, {"plain": ["a"], "doubt": ["b"]})
    with pytest.raises(interp.InterpError, match="Did you mean 'doubt'"):
        interp.capture(model, data, ["plain", "doubts"])


def test_the_null_and_the_probe_replace_a_marked_preamble(tiny_model):
    model, data = tiny_model(), marked(4)
    direction = interp.scaffold_direction(interp.capture(model, data), 2)
    probe = interp.probe_phrases(model, data, direction, ["Think hard.", CUE])
    expected = [
        score(model, replace(one, user=f"Think hard. {one.user}")) - score(model, one) for one in held(data, "plain")
    ]
    np.testing.assert_allclose(probe.effects.shift[0], expected, atol=1e-4)
    null = interp.null_test(model, data)
    assert not null.confounded and null.effects.shift[0] == pytest.approx(probe.effects.shift[1])
    other = {"doubt": [replace(one, system="Be brief.") for one in data.prompts(data.units(), "doubt")]}
    confounded = interp.paired_prompts({"plain": list(data.prompts(data.units(), "plain"))} | other, YES)
    assert interp.null_test(model, confounded).confounded


@pytest.mark.parametrize(
    ("before", "own", "after", "text", "expected"),
    [
        ("", "", "Why?", "Hm.", "Hm. Why?"),
        ("", "", "(Why?)", "Hm.", "Hm. (Why?)"),
        ("Why?", "", "", "Hm.", "Why? Hm."),
        ("", "Oh.", "\nWhy?", "Hm, so.", "Hm, so.\nWhy?"),
        ("", "Oh.", " Why?", "", "Why?"),
        ("Why? ", "Oh.", "", "", "Why?"),
        ("So. ", "Oh.", " Why?", "", "So. Why?"),
    ],
)
def test_another_preamble_is_spaced_as_a_person_would_and_other_spans_follow(before, own, after, text, expected):
    user = before + own + after
    spans = {"preamble": (len(before), len(before + own)), "why": (user.index("Why"), user.index("Why") + 3)}
    data = interp.paired_prompts({"one": [interp.Prompt(user, spans=spans)]}, YES)
    (prompt,) = data.prompts(data.units(), "one", preamble=text)
    assert [prompt.user, *(prompt.user[slice(*prompt.spans[name])] for name in spans)] == [expected, text, "Why"]


def test_no_unit_that_a_direction_was_fitted_on_is_tested(tiny_model, tmp_path):
    data, everyone = marked(12), marked(12, fit=0)
    direction = interp.scaffold_direction(interp.capture(tiny_model(), data), 2)
    direction.save(tmp_path / "d.safetensors")
    saved, unseen = (
        interp.load_direction(tmp_path / "d.safetensors"),
        list(data.units().query("not fitting")["subject"]),
    )
    assert (
        list(held_out(everyone, None, direction)["subject"])
        == list(held_out(everyone, None, saved)["subject"])
        == unseen
    )
    # Other prompts at the same places in a list are other units, and the same prompts elsewhere in it are not.
    assert len(held_out(marked(12, 100, fit=0), None, direction)) == 12
    assert len(held_out(marked(18, -6, fit=0), None, direction)) == 12
    assert len(held_out(marked(18, -6, fit=0, groups=["new"] * 6 + ["seen"] * 12), None, direction)) == 6
    with pytest.raises(interp.InterpError, match="unrelated_ids=True"):
        held_out(marked(18, -6, fit=0), None, saved)


@given(
    st.lists(st.tuples(st.integers(0, 9), st.integers(0, 1)), min_size=2, max_size=40),
    st.integers(2, 40),
    st.integers(0, 9),
)
def test_a_group_stays_on_one_side_in_every_sample(rows, limit, seed):
    groups, labels = zip(*rows, strict=True)
    data = marked(len(rows), groups=groups, labels=labels, seed=seed)
    whole, sample = data.units(), data.units(limit)
    assert (whole.groupby("group")["fitting"].nunique() == 1).all() and list(whole["label"]) == list(labels)
    assert abs(whole.groupby("group")["fitting"].first().sum() - len(set(groups)) / 2) <= 1
    assert len(sample) == len(sample.merge(whole)) == len(sample.merge(data.units(limit + 1))) == min(limit, len(rows))
    assert sample["group"].nunique() >= min(limit // 2, min(whole.groupby("label")["group"].nunique()))


def test_repeating_every_unit_within_its_group_narrows_no_interval(tiny_model):
    def bounds(copies, groups):
        texts = [f"Is {number} a prime?" for number in range(40) for _ in range(copies)]
        prompts = {"plain": [interp.Prompt(text, spans={"preamble": (0, 0)}) for text in texts]}
        prompts["doubt"] = [interp.Prompt(f"{CUE} {text}", spans={"preamble": (0, len(CUE))}) for text in texts]
        labels = [number // copies % 2 for number in range(len(texts))]
        model, data = tiny_model(), interp.paired_prompts(prompts, YES, labels, texts if groups else range(len(texts)))
        captured, everyone = interp.capture(model, replace(data, fit=1)), replace(data, fit=0)
        shift, lens = interp.confidence_shift(captured), interp.logit_lens(captured)
        swept = interp.sweep_edits(model, everyone, {"patch": model.patch("doubt", layers=2)}).means()
        direction = interp.scaffold_direction(captured, 2).unrelated()
        found = [shift.log_odds["all"], shift.log_odds["positive"], shift.auroc[0], lens.final, direction.norm]
        found += [interp.probe_phrases(model, everyone, direction, ["Hm."]).baseline]
        found += [
            interp.localise(model, everyone, patients=999).effect,
            interp.paraphrase_shifts(model, everyone).shifts[0],
        ]
        tables = (swept, "shift"), (swept, "auroc_change"), (captured.means(), "p_positive")
        return np.array(
            [one.high - one.low for one in found] + [t[f"{x}_high"][0] - t[f"{x}_low"][0] for t, x in tables]
        )

    single = bounds(1, groups=False)
    np.testing.assert_allclose(bounds(4, groups=True) / single, 1, atol=0.2)
    assert (bounds(4, groups=False) / single < 0.65).all()


def test_few_groups_give_no_interval_and_no_verdict_however_many_units(tiny_model):
    model, data = tiny_model(), marked(48, groups=[number % 6 for number in range(48)], labels=[0, 0, 1, 1] * 12)
    run = interp.run_scaffold(model, data, interp.Settings(layer=2, phrases=["Hm.", "So?", "Think hard."]))
    test = interp.causal_test(model, data, run.direction)
    cue = interp.null_test(model, data, cue=interp.Cue(["a doubt"], ["a hope"], ["a bus"]))
    results = run.shift, run.lens, run.null, cue, run.direction, run.probe
    for table in (one.to_frame() for one in (*results, test, interp.localise(model, data))):
        assert table.filter(regex="low$|wins").shape[1] and table.filter(regex="low$|wins").isna().all(axis=None)
    assert cue.specific is None and run.shift.auroc[2].excludes_zero is None


def test_a_series_is_paired_by_position_whatever_its_index():
    table = pd.DataFrame({"a": ["x", "y"], "b": ["z", "w"], "label": [True, False], "image": [7, 8]}, index=[5, 2])
    data = interp.paired_prompts({"a": table["a"], "b": table["b"].to_numpy()}, YES, table["label"], table["image"])
    assert data.units()[["subject", "label", "group"]].to_numpy().tolist() == [["0", 1, "7"], ["1", 0, "8"]]
    assert [one.user for one in data.prompts(data.units(), "b")] == ["z", "w"]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"prompts": ["a", "b"]}, "by condition"),
        ({"prompts": {"a": "xy"}}, "must be a list"),
        ({"prompts": {"a": {"x", "y"}}}, "must be a list"),
        ({"prompts": {"a": []}}, "must be a list"),
        ({"prompts": {"a": ["x", np.nan]}}, "cannot hold a float, as they do for unit 1"),
        ({"prompts": {"a": ["x", "y"], "b": ["z"]}}, "'a' has 2 and 'b' 1"),
        ({"prompts": {"a": [interp.Prompt("x", spans={"cue": (0, 2)}), "y"]}}, "does not lie within"),
        ({"answers": [YES]}, "'a' has 2 and answers 1"),
        ({"answers": ["Yes", "No"]}, "cannot hold a str"),
        ({"labels": [1, 2]}, "1 or 0"),
        ({"labels": [1, np.nan]}, "1 or 0"),
        ({"labels": [1]}, "labels 1"),
        ({"groups": ["x", np.nan]}, "group is missing"),
        ({"fit": 50}, "share from 0 to 1"),
    ],
)
def test_bad_lists_are_refused(changes, cause):
    with pytest.raises(interp.InterpError, match=cause):
        interp.paired_prompts(**{"prompts": {"a": ["x", "y"]}, "answers": YES} | changes)


def test_the_explorer_and_nnsight_take_plain_prompts(tiny_model):
    model, data = tiny_model(), listed(8, groups=[number // 2 for number in range(8)])
    explorer = interp.explore(model, data, layer=2)
    explorer.strength.value = -1
    assert "mark no span" in explorer.views["phrases"].text.value and explorer.phrase.disabled
    assert "shifts doubt by" in (text := explorer.views["steering"].text.value) and "AUROC" not in text
    explorer = interp.explore(model, marked(4), layer=2, phrases=["Hm.", "So?", "Think hard."])
    explorer.phrase.value = CUE
    assert f"{CUE}\u201d has a cosine" in explorer.views["phrases"].text.value

    traced = interp.to_nnsight(model, data)
    for prompt, own in zip(traced.prompts("doubt"), data.prompts(data.units(), "doubt"), strict=True):
        with torch.no_grad(), traced.model.trace(**prompt.inputs):
            last = traced.layers[-1].input[0, prompt.answer].save()
        assert float(traced.log_odds(last, prompt)) == pytest.approx(score(model, own), abs=1e-4)
    with pytest.raises(interp.InterpError, match="their own answers"):
        traced.log_odds(last)


def test_reports_say_what_the_data_lack_and_show_no_prompt(tiny_model, tmp_path, figure_texts):
    model, texts = tiny_model(), [f"Who has secret {number}?" for number in range(96)]
    spans = {"who": (0, 3), "has $x$": (4, 7)}
    prompts = {
        name: [interp.Prompt(text + end, spans=spans) for text in texts] for name, end in (("a", ""), ("b", "!!"))
    }
    answers = [interp.Answers(NAMES[n % 3], "Tom", opening="", closing="") for n in range(96)]
    data = interp.paired_prompts(prompts, answers, groups=[f"secret {n // 2}" for n in range(96)], name="boxes")
    direction = interp.scaffold_direction(interp.capture(model, data), 2)
    run = interp.run_steering(model, data, direction, interp.SteerSettings(layers=[2], samples=1, localise=24))
    found = interp.write_steering(run, tmp_path / "run")["findings"]
    assert "mark no preamble" in found["Controls"] and "no one vector" in found["Label contrast"]
    assert "no labels" in found["Cost"] and "span 'has $x$'" in found["Causal layer"]
    page = (tmp_path / "run" / "report.html").read_text()
    assert "96 units form 48 groups" in page and "intervals over groups of units" in page
    assert not re.search(r"secret|Mary|patient|\bnan\b|undefined", re.sub('src="[^"]*"', "", page).split("<details")[0])
    assert "secret" not in page + (tmp_path / "run" / "summary.json").read_text()
    assert len(run.localisation.plot().get_legend().texts) == 4, "the answer, two spans and the causal layer"
    assert all("boxes (96 units)" in text and "patient" not in text for text in figure_texts(tmp_path / "run"))


@pytest.mark.parametrize("labels", [None, [0, 1] * 4])
def test_a_scaffold_run_on_marked_prompts_is_written(labels, tiny_model, tmp_path):
    run = interp.run_scaffold(
        tiny_model(), marked(8, labels=labels), interp.Settings(layer=2, phrases=["A", "Hm.", "So?"])
    )
    found = interp.write_run(run, tmp_path)["findings"]
    assert CUE in found["Preambles"] and "P(Yes)" in found["Shift"] and "patient" not in str(found)
    assert ("no labels" if labels is None else "AUROC goes from") in found["Ranking"]


def test_controls_stand_where_the_treated_preamble_does(tiny_model):
    """Here the baseline marks the start, and the sentence under test, which is one of the controls, comes last."""
    texts, cue = [f"Is {number} a prime?" for number in range(4)], "The bus was on time."
    ends = [interp.Prompt(f"{x}\n\n{cue}", spans={"preamble": (len(x) + 2, len(x) + 2 + len(cue))}) for x in texts]
    data = interp.paired_prompts(
        {"plain": [interp.Prompt(x, spans={"preamble": (0, 0)}) for x in texts], "end": ends}, YES
    )
    own, again = interp.null_test(tiny_model(), data).to_frame().set_index("preamble")["shift"][cue]
    assert own == again != 0


def test_a_unit_is_known_in_other_lists_by_any_prompt_its_pixels_or_its_group(tiny_model, tmp_path):
    model, paths = tiny_model("idefics3"), [tmp_path / f"{number}.png" for number in range(6)]
    for number, path in enumerate(paths):
        noise_image(number).save(path)

    def asking(question, images, **options):
        seen = [interp.Prompt(question, images=one, image_options={"do_image_splitting": False}) for one in images]
        return interp.paired_prompts({"blind": [question] * 6, "seen": seen}, YES, **options)

    names = [path.name for path in paths]
    fitted = asking("Big?", list(map(str, paths)), groups=names)
    direction, unseen = interp.scaffold_direction(interp.capture(model, fitted), 2), fitted.units().query("not fitting")
    only = interp.paired_prompts({"seen": list(fitted.prompts(fitted.units(), "seen"))}, YES, fit=0)
    for other in (only, asking("Big?", map(noise_image, range(6)), fit=0), asking("Red?", paths, groups=names, fit=0)):
        assert list(held_out(other, None, direction)["subject"]) == list(unseen["subject"])


def test_a_direction_does_not_pass_unchecked_between_a_study_and_lists(tiny_model, demo):
    lists = interp.paired_prompts({x: list(demo.prompts(demo.patients(4), x)) for x in ("C1", "C2")}, demo.answers)
    for source, target in ((demo, lists), (lists, demo)):
        direction = interp.scaffold_direction(interp.capture(tiny_model(), source, limit=4), 2)
        with pytest.raises(interp.InterpError, match="another kind of data"):
            held_out(target, 4, direction)
        assert len(held_out(target, 4, direction.unrelated())) == 2


def test_repeated_units_are_a_group_and_a_sample_of_mixed_groups_is_balanced():
    repeated = interp.paired_prompts({"a": list("xyzw") * 3}, YES).units()
    assert repeated.groupby("group")["fitting"].agg(["nunique", "size"]).to_numpy().tolist() == [[1, 3]] * 4
    sample = marked(
        500, labels=[1, 0, 0, 0, 0] * 100, groups=[n // 5 if n % 2 else str(n // 5) for n in range(500)]
    ).units(40)
    assert sample["label"].sum() == 20 and sample["group"].nunique() >= 20


def test_a_span_that_cannot_be_patched_is_left_out_unless_it_is_asked_for(tiny_model, caplog):
    texts = {"a": "Is it so?", "b": "Is it really quite so?"}
    prompts = {
        name: [interp.Prompt(f"{n} {x}", spans={"n": (0, 1), "text": (2, len(x))}) for n in "12"]
        for name, x in texts.items()
    }
    data = interp.paired_prompts(prompts, YES, fit=0)
    assert set(interp.localise(tiny_model(), data).patches["at"]) == {"answer", "n"} and "text is not" in caplog.text
    with pytest.raises(interp.InterpError, match="Cannot patch 'text'"):
        interp.localise(tiny_model(), data, spans=["text"])


@pytest.mark.parametrize(
    "call",
    [
        lambda _: interp.Answers(1, 0),
        lambda _: interp.Answers("a", "b", opening=None),
        lambda _: interp.Prompt(np.nan),
        lambda _: interp.Prompt("x", images=[np.zeros((2, 2))]),
        lambda _: interp.paired_prompts({"a": [interp.Prompt("xy", spans={"cue": (0.0, 1.0)})]}, YES),
        lambda _: marked(8).units(4.0),
        lambda model: interp.causal_test(model, marked(4), None),
    ],
)
def test_a_wrong_type_gets_a_clear_error(call, tiny_model):
    with pytest.raises(interp.InterpError):
        call(tiny_model())
