"""A direction's file names no patient, is checked for damage, and still keeps its patients out of any test."""

import json
from dataclasses import replace

import pytest
from safetensors import safe_open

import interp
from interp import InterpError
from interp.scaffold.effects import held_out


@pytest.fixture
def fit(tiny_model, tmp_path):
    def fit(study, limit=None):
        """The direction as another process would load it, and who was fitted on."""
        captured = interp.capture(tiny_model("llama"), study, limit=limit)
        interp.scaffold_direction(captured, 2).save(tmp_path / "d.safetensors")
        return interp.load_direction(tmp_path / "d.safetensors"), set(captured.units.query("fitting")["subject"])

    return fit


def cohort(prefix, size=12):
    rows = (f"{prefix}{n},{('control', 'case')[n % 2]},{30 + n % 3}\n" for n in range(size))
    return {"t.csv": "id,group,age\n" + "".join(rows)}


def split(study, **changes):
    return replace(study, split=study.split.model_copy(update=changes))


def test_nothing_in_a_small_cohorts_file_depends_on_ids(tiny_model, study_of, tmp_path):
    def stored(prefix):
        table = "id,group,age\n" + "".join(f"{prefix}{n},{('control', 'case')[n % 2]},30\n" for n in range(4))
        captured = interp.capture(tiny_model("llama"), study_of({"t.csv": table}))
        (path := tmp_path / prefix).write_bytes(interp.scaffold_direction(captured, 2).to_bytes())
        with safe_open(path, "numpy") as file:
            return file.metadata(), {name: file.get_tensor(name).tolist() for name in file.keys()}  # noqa: SIM118

    assert stored("a") == stored("b")


@pytest.mark.parametrize("limit", [None, 6])
@pytest.mark.parametrize("changes", [{}, {"seed": 5}, {"fit": 0.2}])
def test_a_saved_direction_keeps_out_exactly_its_patients(fit, study_of, limit, changes):
    study = study_of(cohort("p"))
    direction, fitted = fit(study, limit)
    other = split(study, **changes)
    assert direction.fitted is None and direction.to_frame()["n"].item() == len(fitted)
    assert set(held_out(other, None, direction)["subject"]) == set(held_out(other, None)["subject"]) - fitted


def test_a_narrowed_sample_keeps_out_all_who_may_be_in_it(fit, study_of):
    study = study_of(cohort("p", 24))
    direction, fitted = fit(study.among(set(study.patients()["subject"]) - set(study.patients(12)["subject"])), 8)
    other = split(study, seed=5)
    assert fitted & set(held_out(other, None)["subject"])
    assert not fitted & set(held_out(other, None, direction)["subject"])


def test_a_changed_cohort_is_refused_unless_it_is_other_people(fit, study_of, tiny_model, tmp_path):
    direction, _ = fit(study_of(cohort("p")))
    with pytest.raises(InterpError, match="6 negative and 6 positive patients, and this one has 7 negative"):
        interp.probe_phrases(tiny_model("llama"), study_of(cohort("p", 13)), direction)
    with pytest.raises(InterpError, match="names no units"):
        direction.was_fitted_on("p0")
    others, unrelated = study_of(cohort("q", 16)), interp.load_direction(tmp_path / "d.safetensors", unrelated_ids=True)
    assert len(held_out(others, None, unrelated)) == 8


def test_a_cohort_in_which_two_labels_are_swapped_is_refused(fit, study_of):
    files = cohort("p", 40)
    direction, _ = fit(study_of(files), 4)
    swapped = {"t.csv": files["t.csv"].replace("p0,control", "p0,case").replace("p1,case", "p1,control")}
    with pytest.raises(InterpError, match="this one has other ids or labels"):
        held_out(study_of(swapped), None, direction)


def test_a_direction_from_plain_prompts_leaves_no_one_out_on_the_users_word(tiny_model, demo, tmp_path):
    captured = interp.capture_prompts(tiny_model("llama"), {"a": ["x", "y"], "b": ["x!", "y!"]}, demo.answers)
    interp.scaffold_direction(captured, 2).save(tmp_path / "d.safetensors")
    assert len(held_out(demo, None, interp.load_direction(tmp_path / "d.safetensors").unrelated())) == 20


def test_damage_anywhere_in_the_file_is_detected(fit, study_of, tmp_path):
    fit(study_of(cohort("p")))
    data = (path := tmp_path / "d.safetensors").read_bytes()
    zeroed = [data[:at] + bytes(200) + data[at + 200 :] for at in range(0, len(data) - 199, 20)]
    edited = [
        data.replace(f'"{name}":{json.dumps(old)}'.encode(), f'"{name}":{json.dumps(new)}'.encode())
        for name, old, new in (("layer", "2", "1"), ("format_version", "2", "1"))
    ]
    for damaged in (*zeroed, *edited, data.replace(b"checksum", b"checksun")):
        path.write_bytes(damaged)
        with pytest.raises(InterpError, match="Cannot read"):
            interp.load_direction(path)
