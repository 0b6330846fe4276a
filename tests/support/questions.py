"""Invented questions on drawn images, as files."""

import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from tests.support.cohorts import toml

KEYS = {"label": "answer", "positive": ["yes"], "negative": ["no"], "variables": ["question"], "image": "image"}
REST = '[task]\npositive = "Yes"\nnegative = "No"\n[processor]\ndo_image_splitting = false\n'


def drawn(number):
    """Its shade of grey is its number."""
    Image.new("RGB", (32, 32), (number,) * 3).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def shade(prompt):
    (image,) = prompt.images
    return Image.open(image).getpixel((0, 0))[0]


def rows_of(images=24, each=2):
    return [
        {
            "qid": f"secret{row:03}",
            "image": f"{row // each}.png",
            "question": f"Is thing {row // 3 % 5} there?",
            "answer": ("yes", "no")[row % 2],
        }
        for row in range(images * each)
    ]


def write_images(folder, rows):
    folder.mkdir(parents=True, exist_ok=True)
    for name in {row["image"] for row in rows}:
        (folder / name).write_bytes(drawn(int(name.removesuffix(".png"))))


def write_parquet(path, rows):
    """As Hugging Face's data sets are saved: images inside, and classes as numbers whose names are beside them."""
    features = {"answer": {"_type": "ClassLabel", "names": ["yes", "no"]}, "image": {"_type": "Image"}}
    inside = [
        row | {"image": {"bytes": drawn(int(row["image"][:-4])), "path": None}, "answer": int(row["answer"] == "no")}
        for row in rows
    ]
    about = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(pa.Table.from_pylist(inside).replace_schema_metadata(about), path)


def write_questions(folder, rows=None, table="q.json", more="", **keys):
    """The study file. `keys` add to the cohort's, and None removes one."""
    rows = rows_of() if rows is None else rows
    if table.endswith(".parquet"):
        write_parquet(folder / table, rows)
    else:
        (folder / table).write_text("\n".join(map(json.dumps, rows if table.endswith("l") else [rows])))
        write_images(folder, rows_of())
    keys = KEYS | {"id": "qid", "tables": [table]} | keys
    lines = "".join(f"{key} = {toml(value)}\n" for key, value in keys.items() if value is not None)
    (folder / "questions.toml").write_text(f"[cohort]\n{lines}{REST}{more}")
    return folder / "questions.toml"
