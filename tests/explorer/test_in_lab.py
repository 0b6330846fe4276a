"""The explorer in real JupyterLab, driven in headless Chromium. Screenshots go to $INTERP_SCREENSHOTS, if it is set."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import pytest
from playwright.sync_api import expect, sync_playwright

import interp
from tests.support.notebooks import jupyter_environment

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
PHRASES = ["Brain MRI findings are available.", "The answer is:", "You are a helpful assistant.", "No MRI."]
SECONDS = 180
OPEN = """
import os, time
import interp
model, study = interp.load_model({model!r}, dtype="float32"), interp.load_study("demo")
# No curve fits a random model, and the test needs one.
import interp.stats.sigmoid_fit
interp.stats.sigmoid_fit._EXPLAINED = -1e9
explorer = interp.explore(model, study, layer=2, phrases={phrases!r})
explorer
"""
# A pass stalls once the given number have finished, until it is interrupted.
STALL = """
block, passes, allowed = model.anatomy.blocks[1], [], 2
call = type(block).__call__
def stalling(module, *args, **kwargs):
    passes.extend([1] * (module is block))
    while len(passes) > allowed:
        open("stalled", "w").close()
        time.sleep(0.05)
    return call(module, *args, **kwargs)
type(block).__call__ = stalling
try:
    with model.steer(explorer.state.direction(2), 3.0):
        interp.capture(interp.Runner(model, token_budget=300), study, ["weather"])
finally:
    allowed = float("inf")
"""
RESUME = """
runner = interp.Runner(model)
is_clean = not model.is_hooked() and not model.edits.in_force.edits
with model.steer(explorer.state.direction(2), 3.0):
    interp.capture(runner, study, ["weather"])
print(f"clean: {is_clean}, kept: {0 < runner.prompts_cached < 40}")
passes.clear()
allowed = 0
"""

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="there is no Chromium on PATH")


def wait_until(condition):
    deadline = time.monotonic() + SECONDS
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found


@pytest.fixture(params=["disabled", "perCommTarget"])
def lab(request, model_folder, tmp_path):
    """The notebook's address, on a server of this test's own. With subshells, widgets' messages come on a thread."""
    cells = [OPEN.format(model=str(model_folder), phrases=PHRASES), STALL, RESUME]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell.strip()) for cell in cells])
    notebook.metadata["kernelspec"] = {"name": "python3", "display_name": "Python 3"}
    nbformat.write(notebook, tmp_path / "explore.ipynb")
    environment, token = os.environ | jupyter_environment(tmp_path), secrets.token_hex()
    settings = Path(environment["JUPYTER_CONFIG_DIR"], "lab", "user-settings", "@jupyterlab", "apputils-extension")
    settings.mkdir(parents=True)
    (settings / "kernels-settings.jupyterlab-settings").write_text(json.dumps({"commsOverSubshells": request.param}))
    options = [
        *("--no-browser", "--allow-root", "--ip=127.0.0.1", f"--IdentityProvider.token={token}"),
        # These would otherwise ask the internet for news and for extensions.
        *("--LabApp.news_url=", "--LabApp.extension_manager=readonly"),
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    with (tmp_path / "server.log").open("w") as log:
        command = [sys.executable, "-m", "jupyterlab", *options]
        server = subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=log, stderr=log)
    try:
        runtime = Path(environment["JUPYTER_RUNTIME_DIR"])
        about = wait_until(lambda: "".join(path.read_text() for path in runtime.glob("jpserver-*.json")))
        wait_until(lambda: "is running at" in (tmp_path / "server.log").read_text())
        yield f"{json.loads(about)['url']}doc/tree/explore.ipynb?token={token}"
    finally:
        server.terminate()
        server.wait(SECONDS)


@pytest.fixture
def page():
    expect.set_options(timeout=1000 * SECONDS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)
        page = browser.new_page(viewport={"width": 1500, "height": 2000})
        page.set_default_timeout(1000 * SECONDS)
        yield page
        browser.close()


def run_cell(page, number):
    page.locator(".jp-CodeCell .cm-content").nth(number).click()
    page.keyboard.press("Control+Enter")


def drag(page, name, share):
    """The slider's handle, with the mouse, to that share of its track."""
    page.locator(f".interp-{name} .noUi-handle").hover()
    track = page.locator(f".interp-{name} .noUi-base").bounding_box()
    page.mouse.down()
    page.mouse.move(track["x"] + share * track["width"], track["y"], steps=8)
    page.mouse.up()


def enter(page, phrase):
    page.locator(".interp-phrase input").press_sequentially(phrase)
    page.keyboard.press("Enter")


def interrupt_when_stalled(page, flag):
    wait_until(flag.exists)
    page.get_by_title("Interrupt the kernel").first.click()


def screenshot(page, name):
    if folder := os.environ.get("INTERP_SCREENSHOTS"):
        page.screenshot(path=Path(folder) / f"{name}.png")


def test_layers_a_phrase_the_strength_and_interrupts(lab, page, model_folder, demo, tmp_path):
    model = interp.load_model(model_folder, dtype="float32")
    captured = interp.capture(model, demo, store=(reference := tmp_path / "reference"))
    direction = interp.scaffold_direction(captured, 3)
    lens, phrases, steering, status = (page.locator(f".interp-{n}") for n in ("lens", "phrases", "steering", "status"))

    def picture(view):
        expect(view.locator("img")).to_have_js_property("naturalWidth", 1050)
        return view.locator("img").screenshot()

    page.goto(lab)
    # A cell that is run before the kernel has connected is dropped.
    expect(page.get_by_text("(ipykernel) | Idle")).to_be_visible()
    run_cell(page, 0)
    expect(lens).to_contain_text("At layer 2 ")
    before = [picture(view) for view in (lens, phrases, steering)]
    screenshot(page, "opened")

    drag(page, "layer", 1)
    expect(phrases).to_contain_text("Layer 3. The curve has a = ")
    expect(lens).to_contain_text(repr(interp.top_tokens(model, captured, 3)["token"][0]))
    assert picture(lens) != before[0] and (unmarked := picture(phrases)) != before[1]

    enter(page, typed := "An <i>MRI</i> costs $5 or $6.")
    cos = interp.probe_phrases(model, demo, direction, [typed], store=reference).cos[0]
    expect(phrases).to_contain_text(f"\u201c{typed}\u201d has a cosine of {cos:+.2f}")
    assert picture(phrases) != unmarked

    drag(page, "strength", 0)
    swept = interp.sweep_edits(model, demo, {"away": model.steer(direction, -2)}, "C2", store=reference)
    expect(steering).to_contain_text(f"-2 times d at layer 3 shifts C2 by {swept.shift.mean():+.2f}")
    assert picture(steering) != before[2]
    screenshot(page, "used")

    # A phrase that is typed while a cell steers the model waits for that cell, and is scored without its edit.
    run_cell(page, 1)
    wait_until((flag := tmp_path / "stalled").exists)
    enter(page, typed := "A scan was made.")
    interrupt_when_stalled(page, flag)
    expect(page.locator(".jp-CodeCell").nth(1)).to_contain_text("KeyboardInterrupt")
    cos = interp.probe_phrases(model, demo, direction, [typed], store=reference).cos[0]
    expect(phrases).to_contain_text(f"\u201c{typed}\u201d has a cosine of {cos:+.2f}")
    run_cell(page, 2)
    expect(page.locator(".jp-CodeCell").nth(2)).to_contain_text("clean: True, kept: True")

    flag.unlink()
    enter(page, "This one is never finished.")
    expect(status).to_contain_text("Running 20 patients with the phrase")
    interrupt_when_stalled(page, flag)
    expect(status).to_contain_text("Interrupted")
    screenshot(page, "interrupted")
    drag(page, "layer", 2 / 3)
    expect(phrases).to_contain_text("Layer 2.")
    expect(phrases).not_to_contain_text("never finished")
