"""Portraits that a mock can read, and replies with a known behaviour."""

import base64
import io
import json
from itertools import product

from PIL import Image

EXPRESSIONS = ("neutral", "happy", "sad")


def face(identity, expression):
    """Red tells the identity, and green the expression."""
    return Image.new("RGB", (32, 32), (5 * identity, 100 * EXPRESSIONS.index(expression), 77))


def write_faces(folder, identities=3):
    folder.mkdir(parents=True, exist_ok=True)
    for identity, expression in product(range(identities), EXPRESSIONS):
        face(identity, expression).save(folder / f"secret{identity}_{expression}.png")
    return folder


def seen(body):
    """A request's text, and the identity and expression of each of its images."""
    (message,) = body["messages"]
    *pictures, text = message["content"]
    images = (Image.open(io.BytesIO(base64.b64decode(one["image_url"]["url"].partition(",")[2]))) for one in pictures)
    colours = [image.getpixel((0, 0)) for image in images]
    return text["text"], [(red // 5, EXPRESSIONS[green // 100]) for red, green, _ in colours]


def trials(reply, identities=24, model="m", conditions=("MDD",), instructions=("baseline", "clinical")):
    """Every trial, with `reply(row)` as its response. `row["number"]` is its identity's."""
    views = [("single", name, None) for name in EXPRESSIONS] + [("identical", "neutral", None)]
    views += [("paired", name, place) for name in EXPRESSIONS[1:] for place in (1, 2)]
    rows = []
    for number, view, condition, instruction in product(range(identities), views, conditions, instructions):
        row = dict(zip(("task", "expression", "edited_position"), view, strict=True))
        row |= {"model": model, "condition": condition, "instruction": instruction, "identity": f"secret{number:03}"}
        rows.append(row | {"response": reply(row | {"number": number})})
    return rows


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path
