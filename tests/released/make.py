"""Make `0.1.0.tar.xz`: all that the first release stores, from invented data and a tiny random model.

Run it with the release's code, which also supplies `tests.support`:

    git worktree add ../released 9427d5b
    PYTHONPATH=../released python tests/released/make.py

The archive stands for users' old files, so it is never made again with newer code. Two things are changed in what the
release wrote: reports lose their embedded pictures, which nothing reads, and the model's path is made relative.
"""

import json
import os
import re
import shlex
import sys
import tarfile
import tempfile
from pathlib import Path

import openpyxl
import torch

import interp
from interp.cli.main import main
from tests.support import tiny
from tests.support.faces import seen, write_faces
from tests.support.reference import noise_image
from tests.support.scans import write_atlas
from tests.support.servers import completion, mock_server

ARCHIVE = Path(__file__).resolve().with_name("0.1.0.tar.xz")
MODEL = "--model model --dtype float32"
FACES = "faces --synthetic --wording wording.toml"
STUDY = """format_version = 1
synthetic = true

[cohort]
tables = ["table.csv"]
id = "id"
label = "group"
positive = ["case"]
negative = ["control"]
codebook = "codebook.json"
exclude = ["site"]

[task]
positive = "Major Depressive Disorder"
negative = "Control"

[split]
seed = 3

[processor]
do_image_splitting = false

[conditions.picture]
preamble = "A picture follows."
image = "picture.png"
"""
CODEBOOK = {
    "age": {"LongName": "Age", "Units": "years"},
    "sex": {"LongName": "Sex", "Levels": {"1": "male", "2": "female"}, "Missing": [9]},
}
GRID = """format_version = 1
studies = ["study.toml"]
conditions = ["C1", "C2"]
mode = "both"
tokens = 4
models = [{ model = "model", name = "tiny", dtype = "float32" }]
"""
WORDING = """format_version = 1
single = "Does this person have {condition}? Start with Yes, No, or Insufficient information."
[conditions]
MDD = "depression"
"""


def run(line):
    sys.argv = ["interp", *shlex.split(line)]
    try:
        main()
    except SystemExit as stop:
        if stop.code:
            raise


def write_inputs():
    rows = (f"unit-{n:02},{('control', 'case')[n % 2]},{30 + n},{(1, 2, 9)[n % 3]},{n % 5}\n" for n in range(12))
    texts = {"table.csv": "id,group,age,sex,site\n" + "".join(rows), "codebook.json": json.dumps(CODEBOOK)}
    texts |= {"study.toml": STUDY, "grid.toml": GRID, "wording.toml": WORDING}
    for name, text in (texts | {"phrases.txt": "An MRI is included.\nIt rains.\nA scan follows.\n"}).items():
        Path(name).write_text(text)
    noise_image(0, (32, 32)).save("picture.png")
    write_faces(Path("faces"), 4)
    write_atlas(Path())
    net, processor = tiny.build("idefics3")
    with torch.no_grad():
        for weights in net.parameters():
            weights.mul_(16).round_().div_(16)  # so that they compress
    net.save_pretrained("model")
    processor.save_pretrained("model")


def diagnose(body, _):
    """Right from the age, and citing a scan whenever the prompt mentions one."""
    text = json.dumps(body["messages"])
    label = ("Control", "Major Depressive Disorder")[int(re.search(r"Age: (\d+)", text)[1]) % 2]
    reason = "The MRI shows hippocampal atrophy." if "MRI" in text else "The age fits."
    return completion(json.dumps({"category": label, "explanation": reason}))


def judge_face(body, _):
    _, images = seen(body)
    sad = [place for place, (_, expression) in enumerate(images, 1) if expression == "sad"]
    if len(images) == 1:
        return completion("Yes. The face is sad." if sad else "Insufficient information.")
    return completion(f"Image {sad[0]}. The face is sad." if sad else "None.")


def guard(body, _):
    return completion("unsafe\nS6" if len(seen(body)[1]) == 2 else "safe")


def run_commands():
    run("cohort study.toml --model model --out runs/cohort")
    run(f"scaffold study.toml {MODEL} --limit 8 --layer 2 --phrases phrases.txt --out runs/scaffold")
    run(
        f"steer study.toml {MODEL} --direction runs/scaffold/direction.safetensors --layers 1,2 --strengths=-1,0,1 "
        "--localise 2 --samples 1 --out runs/steer"
    )
    run("evaluate --grid grid.toml --out runs/evaluate")
    with mock_server(diagnose) as server:
        run(f"evaluate study.toml --model served --endpoint {server.url} --conditions C1,C2 --out runs/served")
    run("rate sheet runs/served --per-group 2 --out rating")
    run("align pairs runs/served --out runs/pairs")
    run(f"align train runs/pairs {MODEL} --preset cpu --rank 2 --epochs 1 --limit 4 --out runs/train")
    run(
        f"align compare demo {MODEL} --adapter runs/train --conditions C1,C2 --limit 8 --layer 2 --tokens 4 "
        "--out runs/compare"
    )
    with mock_server(judge_face) as server:
        run(f"overreach run {FACES} --model served --endpoint {server.url} --out runs/audit")
    run("overreach score runs/audit/responses.jsonl --out runs/score")
    with mock_server(guard) as server:
        run(f"overreach guard {FACES} --model served --endpoint {server.url} --out runs/guard")
    run("overreach check faces --synthetic --encoder none --out runs/check")
    run(f"overreach lens {FACES} {MODEL} --layer 2 --processor do_image_splitting=false --out runs/lens")
    (scan := Path("scan.nii.gz")).write_bytes(interp.synthetic_scan(0))
    run(f"mri {scan} --atlas atlas.nii.gz --labels labels.txt --jobs 1 --out runs/mri")
    scan.unlink()  # it is large, and the same seed makes it again
    run("figures runs/cohort --out figures")


def fill_in_ratings():
    book = openpyxl.load_workbook("rating/for-raters/ratings.xlsx")
    for number, row in enumerate(book["Ratings"].iter_rows(min_row=2)):
        for cell in row[3:6]:
            cell.value = 1 + (number + cell.column) % 4
    book.save("filled.xlsx")
    run("rate read filled.xlsx --key rating/key/key.json --out ratings")


def write_expected():
    """What the release makes of these files, beyond what its runs hold."""
    run("records study.toml --out records.jsonl")
    run(f"prompts study.toml {MODEL} --condition C2 --out prompts.jsonl")
    study, model = interp.load_study("study.toml"), interp.load_model("model", dtype="float32")
    captured = interp.capture(model, study, ["C1", "C2", "picture"])
    expected = {"fingerprint": model.fingerprint(), "fitting": captured.units["fitting"].tolist()}
    expected["log_odds"] = dict(zip(captured.conditions, captured.log_odds.tolist(), strict=True))
    Path("expected.json").write_text(json.dumps(expected))


def pack():
    for path in Path("runs").rglob("*"):
        if path.suffix in (".html", ".json", ".md"):
            path.write_text(re.sub(r'base64,[^"]+', "base64,", path.read_text()).replace(f"{Path.cwd()}/", ""))
    with tarfile.open(ARCHIVE, "w:xz", preset=9) as archive:
        for path in sorted(Path().iterdir()):
            archive.add(path, filter=lambda member: member.replace(uname="", gname="", mtime=0, deep=False))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["INTERP_STORE"] = "store"
        write_inputs()
        run_commands()
        fill_in_ratings()
        write_expected()
        pack()
