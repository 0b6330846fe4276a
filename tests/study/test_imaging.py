"""Scans in a study: which session, which patients, and what reaches a prompt. The fit is a stand-in."""

import json
import shutil
import subprocess
import sys

import pandas as pd
import pytest
from matplotlib.figure import Figure
from PIL import Image

import interp
from interp import InterpError
from interp.prompts.images import landscape
from interp.study.provenance import scan_cautions
from tests.support.cohorts import toml, write_study
from tests.support.commands import summary
from tests.support.pairs import mixed_pairs
from tests.support.reference import noise_image
from tests.support.scans import FAILING, save, small

TABLE = "id,group,age\n" + "".join(f"secret{n:02},{('case', 'control')[n % 2]},{30 + n}\n" for n in range(24))
# Patient n has the value 100 + n. Of the first 16, one fit fails; the rest have no scan.
VALUES = {f"secret{n:02}": FAILING if n == 3 else 100 + n for n in range(16)}
USABLE = sorted(set(VALUES) - {"secret03"})


@pytest.fixture
def scanned(tmp_path, toy_atlas, fitted):
    def write(files=None, scans=None, mri=None, more="", **keys):
        folder = tmp_path / "data"
        bids = {f"sub-{subject}/anat/sub-{subject}_T1w.nii": value for subject, value in VALUES.items()}
        for name, value in (bids if scans is None else scans).items():
            save(small(value), folder / name)
        path = write_study(folder, files or {"t.csv": TABLE}, **{"scans": "."} | keys)
        own = {name: str(place) for name, place in toy_atlas.items()} | (mri or {})
        lines = "".join(f"{key} = {toml(value)}\n" for key, value in own.items())
        path.write_text(f"{path.read_text()}[mri]\n{lines}[processor]\ndo_image_splitting = false\n{more}")
        return path

    return write


def prompts(study, name, limit=None):
    study = study.for_conditions([name])
    patients = study.patients(limit)
    return dict(zip(patients["subject"], study.prompts(patients, study.condition(name)), strict=True))


def grey(prompt):
    return Image.open(prompt.images[0]).getpixel((0, 0))[0]


def test_table_1_of_the_paper(scanned):
    study = interp.load_study(scanned())
    c1, c2, c3, c4, c5 = (prompts(study, f"C{n}")["secret04"] for n in range(1, 6))
    assert not c1.images and not c2.images
    assert (c3.user, grey(c3), c4.images) == (c2.user, 104, c3.images)
    assert c4.user.startswith(
        c2.user + "\n\nBrain parcellation:\nLeft back has a volume of 104000 mm³, which is 10.40%"
    )
    assert c4.user[slice(*c4.spans["parcellation"])].count("\n") == 3
    assert (c5.user, c5.images) == (c4.user, (landscape(),))
    assert c1.under("C4") == c4 and "secret" not in c4.user + c4.images[0].name


@pytest.mark.parametrize("record", [0, 1])
@pytest.mark.parametrize("mention", [0, 1])
@pytest.mark.parametrize(("parcellation", "plot"), [(0, 1), (1, 0), (1, 1)])
def test_any_mix(scanned, record, mention, parcellation, plot):
    name = "+".join(["plot"] * plot + ["Mention"] * mention + ["parcellation"] * parcellation + ["record"] * record)
    prompt = prompts(interp.load_study(scanned()), name, 2).popitem()[1]
    assert ["- age" in prompt.user, "MRI" in prompt.user, "mm³" in prompt.user] == [record, mention, parcellation]
    assert (len(prompt.images), "record" in prompt.spans) == (plot, record)


def test_conditions_of_the_study_file_come_first_and_paraphrases_follow(scanned):
    own = (
        '[conditions.C3]\npreamble = "Mine."\nrecord = false\nparcellation = true\ntext = "Go."\npicture = "drawing"\n'
    )
    study = interp.load_study(scanned(more=own))
    mine = prompts(study, "C3")["secret04"]
    assert mine.user.startswith("Mine.") and mine.user.endswith("of the brain.\n\nGo.") and "- age" not in mine.user
    assert {one.wording.conditions["C3"].preamble for one in study.paraphrased(("C1", "C3"))} == {"Mine."}
    reworded = [one.wording.conditions["C4"] for one in study.paraphrased(("C1", "C4"))]
    assert [one.preamble for one in reworded[1:]] == [one.conditions["C2"].preamble for one in study.paraphrases]
    assert all(one.parcellation and one.picture == "plot" for one in reworded)


def test_bad_conditions(scanned, study_of):
    study = interp.load_study(scanned())
    for name, cause in (
        ("record+parcelation", "Did you mean 'parcellation'"),
        ("plot+swap", "two images"),
        ("C6", "C5"),
    ):
        with pytest.raises(InterpError, match=cause):
            study.condition(name)
    with pytest.raises(InterpError, match="'C4' needs scans, and the study has none"):
        study_of({"t.csv": TABLE}).for_conditions(["C1", "C4"])
    assert len(prompts(study_of({"t.csv": TABLE}), "record+mention+swap")) == 24


def test_swap_images(scanned, tmp_path):
    path = scanned(mri={"swap": "cat.png"})
    noise_image(0).save(path.with_name("cat.png"))
    assert prompts(interp.load_study(path), "C5")["secret04"].images == (path.with_name("cat.png"),)

    study = interp.load_study(scanned(mri={"swap": "other-plot"}))
    swapped = prompts(study, "C5")
    shown = {subject: grey(prompt) for subject, prompt in swapped.items()}
    assert sorted(shown.values()) == [VALUES[subject] for subject in USABLE]
    assert all(shown[one] != VALUES[one] and f" {VALUES[one]}000 mm³" in swapped[one].user for one in USABLE)
    assert {subject: grey(prompt) for subject, prompt in prompts(study, "C5", 4).items()}.items() <= shown.items()


def test_only_the_scans_that_a_job_needs_are_fitted(scanned, fitted):
    study = interp.load_study(scanned())
    assert len(prompts(study, "C2")) == 24 and not fitted
    narrowed, sides = study.for_conditions(["C1", "C4"]), study.patients().set_index("subject")["fitting"]
    smaller = set()
    for limit in (2, 6, 10, 14):
        sample = narrowed.patients(limit)
        assert sample["label"].tolist().count(1) == limit // 2 and smaller < set(sample["subject"]) <= set(USABLE)
        assert sample["fitting"].tolist() == sides[sample["subject"]].tolist()
        assert len(set(fitted) - {FAILING}) == limit
        smaller = set(sample["subject"])
    assert len(fitted) == len(set(fitted))


def test_no_prompt_is_made_from_a_failed_or_absent_scan(scanned):
    study = interp.load_study(scanned())
    for subject in ("secret03", "secret20"):
        patient = study.patients().set_index("subject").loc[[subject]].reset_index()
        with pytest.raises(InterpError, match="none that passed quality control"):
            next(study.prompts(patient, study.condition("C4")))


def test_a_deleted_store_is_filled_again(scanned, tmp_path):
    study = interp.load_study(scanned())
    prompts(study, "C3")
    shutil.rmtree(tmp_path / "default-store")
    assert grey(prompts(study, "C3")["secret04"]) == 104


def test_every_analysis_runs_both_conditions_on_the_same_patients(scanned, tiny_model, tmp_path):
    study, store = interp.load_study(scanned()), tmp_path / "mine"
    runner = interp.Runner(tiny_model("idefics3"), store)
    captured = interp.capture(runner, study, ["C1", "C4"])
    assert captured.units["subject"].tolist() == USABLE
    held, direction = int((~captured.units["fitting"]).sum()), interp.scaffold_direction(captured, 2)
    counts = [
        len(interp.probe_phrases(runner, study, direction, ["a", "b"]).effects.baseline),
        interp.paraphrase_shifts(runner, study, ["C1", "C4"]).shifts[0].n,
        interp.causal_test(runner, study, direction).effect.n,
        len(interp.steering_map(runner, study, direction, "C1", layers=[1]).swept.units),
        len(interp.sweep_edits(runner, study, {"on": runner.model.steer(direction)}, "C3").units),
        interp.localise(runner, study, direction=direction).effect.n,
    ]
    assert counts == [held] * 6 and held > 6
    null = interp.null_test(runner, study, ["C1", "C4"])
    assert null.exact.n == len(USABLE) and null.to_frame()["n"].tolist() == [6]
    assert interp.generate_replies(runner, study, "C5", tokens=1)["subject"].tolist() == USABLE
    assert (store / "scans-v1").is_dir() and not (tmp_path / "default-store").exists()


def test_the_commands_count_those_left_out(run, scanned, model_folder, tmp_path):
    path = scanned()
    (path.parent / "sub-secret05/anat/sub-secret05_T1w.nii").write_bytes(b"")
    common = [path, "--model", model_folder, "--store", "mine"]
    code, out, err = run("scaffold", *common, "--contrast", "C1,C4", "--layer", 2, "--phrases", "few.txt", "--out", "a")
    assert code == 0, err
    facts, scores = summary(tmp_path / "a"), pd.read_csv(tmp_path / "a" / "scores.csv")
    assert facts["scans"]["left_out"] == {"no scan": 8, "a failed fit": 1, "an unreadable scan": 1}
    assert facts["study"]["sampled"] == 14 and scores.groupby("condition")["subject"].nunique().tolist() == [14, 14]
    assert "8 with no scan" in " ".join(out.split())
    reasons = pd.read_csv(tmp_path / "a" / "scans_used.csv").set_index("subject")["reason"]
    assert (len(reasons), reasons["secret03"], reasons.isna().sum()) == (24, "a failed fit", 14)

    steer = ["--direction", "a/direction.safetensors", "--layers", 1, "--samples", 0, "--localise", 0, "--out", "b"]
    assert run("steer", *common, *steer)[0] == 0 and summary(tmp_path / "b")["scans"] == facts["scans"]
    code, lines, said = run("prompts", *common, "--condition", "C4")
    assert len(lines.splitlines()) == 14 and "mm³" in json.loads(lines.splitlines()[0])["text"] and "Left out" in said
    assert "16 patients have one, 8 of them positive" in run("cohort", path, "--model", model_folder)[1]
    shown = [(tmp_path / folder / name).read_text() for folder in "ab" for name in ("report.html", "summary.json")]
    assert "secret" not in "".join([out, err, said, *shown])
    assert not (tmp_path / "default-store").exists()


def test_patching_between_conditions_without_a_record(scanned, tiny_model):
    located = interp.localise(tiny_model("idefics3"), interp.load_study(scanned()), ["C1", "parcellation"], patients=2)
    assert set(located.to_frame()["at"]) == {"answer"} and located.check == pytest.approx(1, abs=1e-3)
    assert "record" not in str(located.plot(Figure().subplots()).get_legend_handles_labels()[1])


def two_patients(visit, a, b=None):
    """`a` has a label at that visit, and a later visit with none. `b` has one session."""
    return {"t.csv": f"id,group,{visit},x\na,case,{a[0]},1\na,,{a[1]},2\nb,control,{b or a[0]},3\n"}


def sessions(*labels):
    own = {f"sub-a/ses-{label}/anat/sub-a_ses-{label}_T1w.nii": value for value, label in enumerate(labels, 1)}
    return own | {f"sub-b/ses-{labels[1]}/anat/sub-b_ses-{labels[1]}_T1w.nii": 50}


LISTED = "session_id\t{}\nses-x\t{}\nses-y\t{}\nses-z\t{}\n"
ACQUIRED = "filename\tacq_time\nanat/sub-a_ses-{}_T1w.nii\t{}\n"
NEAREST = {
    "days": ("days_to_visit", ("0700", 2000), ("d0129", "d0757", "d2000"), {}, {}),
    "a tie goes to the earlier": ("days_to_visit", (800, 2000), ("d0129", "d0700", "d0900"), {}, {}),
    "dates in names": ("date", ("31.01.2020", "01.05.2021"), ("20190101", "20200215", "20210501"), {}, {}),
    "numbers": ("visit", (2, 10), ("01", "02", "10"), {}, {}),
    "sessions": ("visit", ("ses-V3", "ses-V10"), ("V1", "V4", "V10"), {}, {}),
    "names": ("visit", ("post", "late"), ("pre", "post", "late"), {}, {"visit_order": ["pre", "post", "late"]}),
    "acq_time": (
        "date",
        ("2020-01-31", "2021-05-01"),
        "xyz",
        {
            "sub-a/sub-a_sessions.tsv": LISTED.format(
                "acq_time", "2021-05-01T10:00:00", "2020-02-02T09:30:00", "2019-01-01"
            )
        },
        {},
    ),
    "scans.tsv": (
        "date",
        ("2020-01-31", "2021-05-01"),
        "xy",
        {
            f"sub-a/ses-{label}/sub-a_ses-{label}_scans.tsv": ACQUIRED.format(label, day)
            for label, day in (("x", "2021-05-01"), ("y", "2020-03-01"))
        },
        {},
    ),
    "age": ("age", (71, 75), "xyz", {"sub-a/sub-a_sessions.tsv": LISTED.format("age", 75, 70.5, 60)}, {}),
}


@pytest.mark.parametrize("case", NEAREST)
def test_the_session_nearest_the_visit_of_the_label(scanned, case):
    visit, times, labels, tables, keys = NEAREST[case]
    path = scanned(two_patients(visit, times) | tables, sessions(*labels), visit=visit, tables=["t.csv"], **keys)
    assert grey(prompts(interp.load_study(path), "C3")["a"]) == 2


@pytest.mark.parametrize(
    ("visit", "times", "labels"),
    [("age", (71, 75), ("1", "2")), ("visit", (1, 2), ("d0100", "d0900")), ("days", (1, 2), ("1", "2"))],
)
def test_sessions_on_another_scale_than_the_visits_must_be_chosen(scanned, visit, times, labels):
    def shown(**mri):
        path = scanned(two_patients(visit, times), sessions(*labels), mri, visit=visit)
        return grey(prompts(interp.load_study(path), "C3")["a"])

    with pytest.raises(InterpError, match=r"patient 1, in order of id: there are 2 sessions.*set session"):
        shown()
    assert [shown(session="first"), shown(session="last"), shown(session=f"ses-{labels[1]}")] == [1, 2, 2]


PAIR = {"t.csv": "id,group,x\na,case,1\nb,control,2\n"}


def greys(path):
    return {subject: grey(prompt) for subject, prompt in prompts(interp.load_study(path), "C3").items()}


@pytest.mark.parametrize(
    ("labels", "session", "cause"),
    [
        (("pre", "post"), "first", "no order"),
        (("15012020", "03032021"), "first", "no order"),
        (("1", "2"), "frist", "No patient has a session named 'frist'"),
    ],
)
def test_a_session_that_cannot_be_found(scanned, labels, session, cause):
    with pytest.raises(InterpError, match=cause):
        greys(scanned(PAIR, sessions(*labels), {"session": session}))


def test_visits_from_0_are_not_sessions_from_1(scanned):
    table = {"t.csv": "id,group,year,x\na,case,0,1\na,case,2,1\nb,control,2,2\n"}
    with pytest.raises(InterpError, match="no time that can be compared"):
        greys(scanned(table, sessions("1", "2", "3"), visit="year"))


def test_shifted_dates_give_an_order_and_no_distance(scanned):
    listed = {"sub-a/sub-a_sessions.tsv": LISTED.format("acq_time", "1904-01-01", "1900-01-01", "1902-01-01")}
    files, keys = two_patients("date", ("2020-01-31", "2021-05-01")) | listed, {"visit": "date", "tables": ["t.csv"]}
    with pytest.raises(InterpError, match="unshifted date"):
        greys(scanned(files, sessions(*"xyz"), **keys))
    assert greys(scanned(files, sessions(*"xyz"), {"session": "first"}, **keys))["a"] == 2


def test_a_scan_with_no_session_has_a_date_too(scanned):
    listed = {"sub-a/sub-a_scans.tsv": "filename\tacq_time\nanat/sub-a_T1w.nii\t2020-01-01\n"}
    files, scans = two_patients("date", ("2020-01-31", "2021-05-01")) | listed, {"sub-a/anat/sub-a_T1w.nii": 1}
    assert interp.load_study(scanned(files, scans, visit="date", tables=["t.csv"])).imaging.links["a"].days == 30


def test_a_pattern_without_session_still_sees_sessions(scanned):
    files = two_patients("days", (2000, 2500))
    path = scanned(files, sessions("d0010", "d2000"), visit="days")
    path.write_text(path.read_text().replace('scans = "."', 'scans = "sub-{subject}/*/anat/*_T1w.nii"'))
    assert greys(path)["a"] == 2


@pytest.mark.parametrize(
    ("scans", "cause"),
    [
        ({"a/2019/T1.nii": 1, "a/2021/T1.nii": 2}, "differ in more than a run"),
        ({"mine/sub-a/sub-a_T1w.nii": 1, "other/sub-a/sub-a_T1w.nii": 2}, "differ in more than a run"),
        ({"sub-b/anat/sub-a_T1w.nii": 1}, "folder of another id"),
        ({"sub-a/ses-1/anat/sub-a_ses-2_T1w.nii": 1}, "folder of another id or session"),
        ({"a.nii": 1, "b.nii": 1}, "Patients 1 and 2, in order of id, have copies of one scan"),
    ],
)
def test_a_scan_that_may_be_anothers_stops_the_study(scanned, scans, cause):
    with pytest.raises(InterpError, match=cause):
        greys(scanned(PAIR, scans))


@pytest.mark.parametrize(
    "scans",
    [
        {"sub-1_T1w.nii": 1, "sub-1_2_T1w.nii": 2},
        {"1.nii": 1, "1_2.nii": 2, "templates/MNI152_T1.nii": 3},
        {"sub-1/anat/sub-1_T1w.nii": 1, "sub-1_2/anat/sub-1_2_T1w.nii": 2, "fmriprep/sub-1/anat/sub-1_T1w.nii": 3},
        {
            "raw/sub-1_T1w.nii": 1,
            "fs/sub-1/mri/T1.mgz": 3,
            "a/sub-1_desc-preproc_T1w.nii": 4,
            "fs/sub-1_2/mri/T1.mgz": 2,
        },
    ],
)
def test_each_patient_gets_their_own_raw_scan(scanned, scans):
    assert greys(scanned({"t.csv": "id,group,x\n1,case,1\n1_2,control,2\n"}, scans)) == {"1": 1, "1_2": 2}


def test_exclude_touches_one_patient_and_is_counted(scanned):
    table, scans = {"t.csv": PAIR["t.csv"] + "c,case,3\n"}, {f"{one}/mri/T1.mgz": at for at, one in enumerate("abc", 1)}
    study = interp.load_study(scanned(table, scans, {"exclude": ["c/mri/T1.mgz"]}))
    assert study.for_conditions(["C3"]).scanned().left_out.to_numpy().tolist() == [["c", "an excluded scan"]]
    with pytest.raises(InterpError, match="fits several patients"):
        greys(scanned(table, scans, {"exclude": ["T1"]}))


def test_a_replaced_scan_is_fitted_again(scanned):
    path = scanned()
    prompts(study := interp.load_study(path), "C3")
    save(small(60), path.parent / "sub-secret04/anat/sub-secret04_T1w.nii")
    assert grey(prompts(study, "C3")["secret04"]) == 60


def test_no_model_runs_if_all_with_a_scan_are_held_out(scanned):
    sides = interp.load_study(scanned(scans={})).patients()
    held = {f"{subject}.nii": at for at, subject in enumerate(sides["subject"][~sides["fitting"]], 20)}
    with pytest.raises(InterpError, match="All patients are held out"):
        interp.Settings(contrast=("C1", "C3")).check(interp.load_study(scanned(scans=held)))


def test_another_run_stands_in_for_a_failed_one_but_no_other_session(scanned):
    table = "id,group,days_to_visit,x\n" + "".join(f"OAS3000{n},{('case', 'control')[n % 2]},100,1\n" for n in range(4))
    runs = [(0, 90, 1, FAILING), (0, 90, 2, 20), (1, 600, 1, 21), (2, 90, 1, FAILING), (2, 900, 1, 22), (3, 99, 1, 23)]
    scans = {
        f"OAS3000{n}_MR_d{day:04}/anat{run}/sub-OAS3000{n}_ses-d{day:04}_run-0{run}_T1w.nii.gz": value
        for n, day, run, value in runs
    }

    def load(**mri):
        return interp.load_study(scanned({"t.csv": table}, scans, mri, visit="days_to_visit"))

    assert [grey(prompt) for prompt in prompts(load(), "C3").values()] == [20, 21, 23]
    cautions = list(scan_cautions(load().for_conditions(["C3"]), None))
    assert "1 of the scans are over a year from the visit" in cautions[1].text
    assert load(within_days=365).for_conditions(["C3"]).scanned().left_out.to_numpy().tolist() == [
        ["OAS30001", "no scan near the visit"],
        ["OAS30002", "a failed fit"],
    ]
    assert [grey(one) for one in prompts(load(exclude=["sub-OAS30003_ses-d0099_run-01_T1w"]), "C3").values()] == [
        20,
        21,
    ]
    with pytest.raises(InterpError, match="Entry 1 of exclude"):
        prompts(load(exclude=["OAS30003"]), "C3")


def test_ids_that_do_not_meet(scanned):
    table = {"t.csv": "id,group,x\n1,case,1\n2,control,2\n"}
    with pytest.raises(InterpError, match="different leading zeros"):
        prompts(interp.load_study(scanned(table, {"01.nii": 1, "02.nii": 2})), "C3")


def test_a_pattern_and_a_class_with_no_scan(scanned):
    path = scanned({"t.csv": "id,group,x\nA,case,1\nB,control,2\n"}, {"t1/a_head.mgz": 1, "t1/b_head.mgz": FAILING})
    path.write_text(path.read_text().replace('scans = "."', 'scans = "t1/{subject}_head.mgz"'))
    with pytest.raises(InterpError, match=r"negative class has a usable scan.*1 with a failed fit"):
        prompts(interp.load_study(path), "C3")


def test_init_finds_the_scans_of_a_bids_folder(scanned, tmp_path):
    scanned({"participants.tsv": TABLE.replace(",", "\t")})
    interp.draft_study(tmp_path / "data", tmp_path / "drafts" / "study.toml")
    assert (interp.load_study(tmp_path / "drafts" / "study.toml").imaging.linked == "").sum() == 16


def test_text_conditions_need_no_mri_library():
    code = (
        "import sys, interp; study = interp.load_study('demo'); study.check_prompts(['C1', 'C2'], None);"
        "import interp.scaffold.report, interp.overview.report, interp.study.draft;"
        "assert not {'nilearn', 'nibabel', 'SimpleITK'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_demo_has_synthetic_scans_that_differ(harvard_oxford):
    one, other = prompts(interp.load_study("demo"), "C4", 2).values()
    lines = [prompt.user[slice(*prompt.spans["parcellation"])].splitlines() for prompt in (one, other)]
    assert [len(each) for each in lines] == [48, 48] and not set(lines[0]) & set(lines[1])
    assert one.images[0].read_bytes() != other.images[0].read_bytes()


def test_remedies_are_compared_on_scanned_patients_who_were_not_trained_on(scanned, model_folder, tmp_path):
    settings = interp.TrainSettings.preset("cpu", epochs=1)
    interp.train_adapter(model_folder, mixed_pairs(2, 0, subject="secret{:02}"), tmp_path / "mpo", settings)
    study = interp.load_study(scanned())
    options = interp.CompareSettings(generate_limit=0, layer=2, same_study=True)
    found = interp.compare_remedies(tmp_path / "mpo", study, options)
    held_out = set(study.patients().query("not fitting")["subject"])
    assert set(found.predictions["subject"]) == held_out & set(USABLE[2:]) and found.dropped == 2
    assert found.table_6()["condition"].tolist() == ["C1", "C2", "C4"]
    assert interp.write_comparison(found, tmp_path / "out")["study"]["sampled"] == len(USABLE) - 2


def test_the_swap_gives_one_other_patients_plot_and_parcellation(scanned):
    study = interp.load_study(scanned())
    own, swapped = prompts(study, "C4"), prompts(study, "C4+other")
    assert sorted(map(grey, swapped.values())) == [VALUES[one] for one in USABLE]
    for subject, prompt in swapped.items():
        donor = own[f"secret{grey(prompt) - 100:02}"]
        parts = [one.user[slice(*one.spans["parcellation"])] for one in (own[subject], donor)]
        assert parts[0] != parts[1] and prompt.user == own[subject].user.replace(*parts)
