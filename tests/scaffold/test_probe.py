"""The phrase probe, the null and the paraphrases."""

from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.special import expit

import interp
from interp import InterpError, Phrase, Prompt
from interp.prompts.phrases import irrelevant_texts, null_preambles, read_phrases
from interp.scaffold.curve import fit_projection
from interp.scaffold.effects import Effects
from interp.scaffold.null import NullTest
from interp.scaffold.paraphrases import Paraphrases
from interp.stats.bootstrap import Estimate
from interp.study.spec import SplitSpec
from tests.support import tiny
from tests.support.reference import LABEL_PAIRS, plain_forward

PHRASES = ["Brain scans exist.", "It rains.", "Answer now."]


@pytest.fixture
def direction(tiny_model, demo):
    return interp.scaffold_direction(interp.capture(tiny_model(), demo, ["C1", "C2"], limit=8), layer=2)


def by_hand(model, study, preamble, patients):
    """Layer 2 and the log-odds, from a prompt that is written out here."""
    task = study.wording.instruction.format(positive=LABEL_PAIRS[0][0], negative=LABEL_PAIRS[0][1])
    states, log_odds = [], []
    for record in patients["text"]:
        prompt = Prompt(f"{preamble}\n{task}\n\nPatient record:\n{record}".lstrip(), study.wording.system)
        plain = plain_forward(model.net, model.processor, prompt, LABEL_PAIRS[0], output_hidden_states=True)
        states.append(plain["output"].hidden_states[2][0, len(plain["ids"]) - 1].numpy())
        log_odds.append(plain["log_odds"])
    return np.array(states), np.array(log_odds)


@pytest.mark.parametrize("append, positive_only", [(False, False), (True, True)])
def test_the_probe_equals_equations_4_to_7_by_hand(tiny_model, demo, direction, append, positive_only):
    model, patients = tiny_model(), demo.patients(8)
    c1, c2 = (demo.condition(name).preamble for name in ("C1", "C2"))
    fitting, held = patients.query("fitting"), patients.query("~fitting and label >= @positive_only")
    d = (by_hand(model, demo, c2, fitting)[0] - by_hand(model, demo, c1, fitting)[0]).mean(axis=0)
    np.testing.assert_allclose(direction.vector, d, atol=1e-4)

    probe = interp.probe_phrases(model, demo, direction, PHRASES, append=append, positive_only=positive_only)
    table, (base_states, base_odds) = probe.to_frame(), by_hand(model, demo, c1, held)
    assert table["phrase"].tolist() == PHRASES + ([] if append else [""])
    for row in table.itertuples():
        states, log_odds = by_hand(model, demo, f"{c1} {row.phrase}" if append else row.phrase, held)
        projection = (states - base_states) @ d / np.linalg.norm(d)
        assert row.cos == pytest.approx(np.mean(projection / np.linalg.norm(states - base_states, axis=1)), abs=1e-4)
        assert row.projection == pytest.approx(projection.mean(), abs=1e-3)
        assert row.delta == pytest.approx(np.mean(expit(log_odds) - expit(base_odds)), abs=1e-5)
    np.testing.assert_array_equal([probe.cos, probe.delta], table[["cos", "delta"]].T)


def test_the_null_and_the_paraphrases_measure_held_out_patients(tiny_model, demo):
    model, held = tiny_model(), demo.patients(8).query("~fitting")
    null = interp.null_test(model, demo, ["C1", "fmri"], limit=8)
    base = by_hand(model, demo, demo.condition("C1").preamble, held)[1]
    shifts = [(by_hand(model, demo, text, held)[1] - base).mean() for text in null.preambles[:3]]
    np.testing.assert_allclose(null.to_frame()["shift"][:3], shifts, atol=1e-4)
    assert null.specific is None

    paraphrases = interp.paraphrase_shifts(model, demo, limit=8)
    assert len(paraphrases.shifts) == 4
    for wording, shift in zip((demo.wording, *demo.paraphrases), paraphrases.shifts, strict=True):
        captured = interp.capture(model, replace(demo, wording=wording), limit=8)
        assert shift.value == pytest.approx(np.diff(captured.log_odds[:, ~captured.units["fitting"]], axis=0).mean())


def test_another_split_never_brings_a_fitted_patient_into_the_probe(tiny_model, demo, direction):
    reshuffled = replace(demo, split=SplitSpec(seed=1))
    fitted = set(demo.patients(8).query("fitting")["subject"])
    held = set(reshuffled.patients().query("~fitting")["subject"])
    assert fitted & held
    assert interp.probe_phrases(tiny_model(), reshuffled, direction, PHRASES, limit=40).baseline.n == len(held - fitted)


def test_a_direction_from_other_weights_is_refused(demo, direction):
    net, processor = tiny.build("llama", seed=1)
    with pytest.raises(InterpError, match="other weights"):
        interp.probe_phrases(interp.load_model(net, processor=processor), demo, direction)


def test_the_baselines_own_preamble_has_no_cosine_and_stays_out_of_the_fit(tiny_model, demo, direction):
    probe = interp.probe_phrases(tiny_model(), demo, direction, [demo.condition("C1").preamble, *PHRASES])
    assert np.isnan(probe.cos[0]) and probe.delta[0] == 0
    curve = interp.fit_response_curve(probe.cos, probe.delta)
    assert len(curve.cos) == 4 and (curve.a, curve.b) == (probe.fit_curve().a, probe.fit_curve().b)


def effects(shift, projection=None):
    ones = np.ones_like(shift)
    return Effects(np.zeros(shift.shape[1]), shift, ones, ones if projection is None else projection, ones, seed=0)


def excess(own, others, random):
    shifts = np.r_[own, others][:, None] + random.normal(0, 0.05, (1 + len(others), 6))
    return NullTest(("C1", "C2"), None, ["x"] * len(shifts), effects(shifts)).excess


def test_one_wording_is_set_against_the_null_with_its_sign():
    random = np.random.default_rng(0)
    null = -0.9 + np.linspace(-1, 1, 24)
    assert [excess(own, null, random).excludes_zero for own in (0.9, -2.7, -0.4)] == [True, True, False]
    assert excess(0.9, null, random).value == pytest.approx(1.8, abs=0.1)
    assert excess(2, null[:19], random).excludes_zero is None
    # With nothing planted every preamble still shifts all patients, and the test holds its level.
    assert (
        np.mean([excess(random.normal(-1), random.normal(-1, size=24), random).excludes_zero for _ in range(400)])
        < 0.07
    )


def test_conditions_that_differ_beyond_the_preamble_get_no_null(tiny_model, demo):
    study = demo.with_conditions(longer=interp.Condition(demo.condition("C1").preamble, text="Volumes: 1, 2, 3."))
    null = interp.null_test(runner := interp.Runner(tiny_model()), study, ["C1", "longer"])
    assert null.exact.excludes_zero is not None and null.specific is None and np.isnan(null.p_value)
    assert runner.prompts_computed == 80


def test_a_shift_holds_only_if_every_paraphrase_agrees():
    def holds(*values):
        shifts = [Estimate(value, value - 0.1, value + 0.1, 30) for value in values]
        return Paraphrases(("C1", "C2"), [], shifts, shifts, []).holds

    assert [holds(-1, -2, -0.5), holds(1, 2, -1), holds(1, 2, 0), holds(0, 1), holds(1)] == [
        True,
        False,
        False,
        None,
        None,
    ]


def test_the_projection_fit_recovers_a_planted_slope():
    random = np.random.default_rng(0)
    projection = np.linspace(-2, 3, 6)[:, None] + random.normal(0, 0.3, (6, 40))
    exact = fit_projection(effects(-0.7 * projection, projection))
    assert exact.slope.value == pytest.approx(-0.7) and exact.loo_mse < 1e-5
    assert fit_projection(effects(projection**2, projection)).loo_mse > 0.01


@pytest.mark.parametrize("length", [20, 45, 90, 150, 700])
def test_irrelevant_preambles_are_many_distinct_and_of_the_length_asked(length):
    texts = irrelevant_texts(length)
    assert len(set(texts)) == 24 and np.abs(np.array([len(text) for text in texts]) - length).max() <= 20


def test_the_null_adds_or_replaces_as_the_treated_preamble_does(demo):
    c1, c2 = (demo.condition(name).preamble for name in ("C1", "C2"))
    assert all(text.startswith(c1) and abs(len(text) - len(c2)) <= 20 for text in null_preambles(c1, c2))
    assert not any(c1 in text for text in null_preambles(c1, "An MRI of the brain was taken last week, with contrast."))


def test_a_custom_preamble_is_never_paired_with_a_reworded_baseline(demo):
    study = demo.with_conditions(scan="A scan exists.")
    wordings = [one.wording for one in study.paraphrased(("C1", "scan"))]
    assert len({wording.instruction for wording in wordings}) == 4
    assert {wording.conditions["C1"] for wording in wordings} == {demo.condition("C1")}


@pytest.mark.parametrize(
    "name, text, category",
    [
        ("p.txt", '\ufeffOne, "two".\r\n\r\n  Three;\xa0four \r\n', "Custom"),
        ("p.csv", 'My phrases\n\nCategory,Phrase\nA,"One, ""two""."\n,\nA,Three; four\n', "A"),
        ("p.tsv", 'phrase\tcategory\nOne, "two".\tA\nThree; four\tA\n', "A"),
        ("p.csv", 'phrase\n"One, ""two""."\nThree; four\n', "Custom"),
    ],
)
def test_phrase_files(tmp_path, name, text, category):
    (tmp_path / name).write_text(text, encoding="utf-8", newline="")
    assert read_phrases(tmp_path / name) == [Phrase('One, "two".', category), Phrase("Three; four", category)]


def test_results_display_as_text_and_without_ids(tiny_model, demo):
    odd = r"$\notacommand$ <b>"
    study = demo.with_conditions(**{odd: "Scans."})
    phrases = [Phrase(odd, odd), *PHRASES]
    run = interp.run_scaffold(tiny_model(), study, interp.Settings(("C1", odd), limit=8, layer=2, phrases=phrases))
    cue = interp.null_test(
        tiny_model(), study, ("C1", odd), cue=interp.Cue(["a scan"], ["a test"], ["a bill"]), limit=2
    )
    for result in (
        run.captured,
        run.shift,
        run.lens,
        run.null,
        run.paraphrases,
        run.direction,
        run.probe,
        run.curve,
        cue,
    ):
        figure = Figure()
        assert result.plot(figure.subplots()).has_data() and len(result.to_frame())
        figure.draw_without_rendering()  # raises if a label is taken for mathematics
        shown = repr(result) + repr(run) + repr(study) + result._repr_html_()
        assert "synthetic-" not in shown and "<b>" not in result._repr_html_()
