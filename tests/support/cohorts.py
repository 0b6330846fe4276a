"""Small studies, written to a folder and loaded."""

import json

import pytest

import interp

TASK = '[task]\npositive = "Ill"\nnegative = "Well"\n'
KEYS = {"id": "id", "label": "group", "positive": ["case"], "negative": ["control"]}


def write_study(folder, files, **keys):
    """`files` are text, bytes, or a codebook. `keys` add to the cohort's, and None removes one."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        content = json.dumps(content) if isinstance(content, dict) else content
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    keys = KEYS | {"tables": [name for name in files if not name.endswith(".json")]} | keys
    lines = (f"{key} = {toml(value)}\n" for key, value in keys.items() if value is not None)
    (folder / "study.toml").write_text("[cohort]\n" + "".join(lines) + TASK, encoding="utf-8")
    return folder / "study.toml"


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml(one)}" for key, one in value.items()) + "}"
    return json.dumps(value)


@pytest.fixture
def study_of(tmp_path_factory):
    def load(files, check=True, **keys):
        return interp.load_study(write_study(tmp_path_factory.mktemp("study"), files, **keys), check=check)

    return load


def texts(study):
    return dict(zip(study.cohort.patients["subject"], study.cohort.patients["text"], strict=True))


def records(study):
    return study.cohort.patients.to_dict("records")
