"""MPO training on tiny models, against Eq. 12 computed with plain transformers and peft."""

import json
import os
import shutil
import stat
import subprocess
import sys
from dataclasses import replace

import pandas as pd
import pytest
import torch
import torch.nn.functional as F
import transformers
from peft import PeftModel
from safetensors.torch import load_file

import interp
from interp import InterpError, ModelSpec, Prompt, TrainSettings
from interp.model import loading
from interp.remedies.trainer import CHECKPOINTING, Collator, Trainer
from tests.support import tiny
from tests.support.commands import summary
from tests.support.pairs import mixed_pairs
from tests.support.reference import inputs_for
from tests.support.servers import free_port

QUICK = TrainSettings(rank=4, alpha=8, dropout=0.3, learning_rate=5e-3, warmup_steps=1, epochs=2, batch=2, save_every=1)


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    return ModelSpec(str(tiny.save("qwen2_5_vl", tmp_path_factory.mktemp("qwen"))), dtype="float32", device_map="cpu")


@pytest.fixture(scope="module")
def unbroken(qwen, tmp_path_factory):
    return interp.train_adapter(qwen, mixed_pairs(), tmp_path_factory.mktemp("unbroken") / "mpo", QUICK)


def weights(folder):
    return load_file(folder / "adapter_model.safetensors")


def trainer_for(family, pairs, folder, settings=QUICK):
    net, processor = tiny.build(family)
    model = interp.load_model(net, processor=processor)
    trained = len(pairs.of("train"))
    return Trainer(
        model, Collator(model, pairs, pairs.rows, None), trained, len(pairs.rows) - trained, settings, folder
    )


@torch.no_grad()
def log_prob(net, processor, pairs, pair, reply, finished=True):
    """Of a reply and its end token, summed, and their number. One sequence, with the model's own logits."""
    prompt = Prompt(pair.prompt, pair.system, (pairs.images[pair.image],) if pair.image else ())
    start, inputs = inputs_for(processor, prompt, None)["input_ids"].shape[1], inputs_for(processor, prompt, reply)
    end = getattr(processor, "tokenizer", processor).convert_tokens_to_ids("<end>")
    targets = [*inputs["input_ids"][0, start:].tolist(), *[end] * finished]
    logs = net(**inputs, use_cache=False).logits[0, start - 1 :].double().log_softmax(-1)
    return logs[range(len(targets)), targets].sum(), len(targets)


def equation_12(tuned, base, processor, pairs, pair):
    (chosen, length), (chosen_before, _) = (log_prob(net, processor, pairs, pair, pair.chosen) for net in (tuned, base))
    rejected, rejected_before = (
        log_prob(net, processor, pairs, pair, pair.rejected, not pair.rejected_cut_off)[0] for net in (tuned, base)
    )
    win, loss = 0.1 * (chosen - chosen_before), 0.1 * (rejected - rejected_before)
    terms = {
        "sigmoid": F.softplus(loss - win),
        "bco_pair": F.softplus(-win) + F.softplus(loss),
        "sft": -chosen / length,
    }
    terms |= {"loss": 0.8 * terms["sigmoid"] + 0.2 * terms["bco_pair"] + terms["sft"], "margin": win - loss}
    return {name: float(value) for name, value in terms.items()}


@pytest.mark.parametrize("family", [*sorted(tiny.VLMS.keys() - {"llama4"}), "llama", "gemma2", "granite", "phi3"])
def test_the_loss_is_equation_12(family, tmp_path):
    pairs = mixed_pairs(2, 4 if family == "qwen2_5_vl" else 0, images=family in tiny.VLMS)
    trainer = trainer_for(family, pairs, tmp_path, TrainSettings())
    torch.manual_seed(1)
    for name, parameter in trainer.model.named_parameters():
        if "lora_B" in name:
            parameter.data.normal_(0, 0.05)
    trainer.model.save_pretrained(tmp_path / "adapter", save_embedding_layers=False)
    base, processor = tiny.build(family)
    tuned = PeftModel.from_pretrained(tiny.build(family)[0], tmp_path / "adapter").eval()
    want = pd.DataFrame([equation_12(tuned, base, processor, pairs, pair) for pair in pairs.rows])
    assert want["margin"].abs().max() > 0.05

    trainer.model.eval()
    for row, loss in enumerate(want["loss"]):
        batch = trainer._prepare_inputs(trainer.data_collator([{"row": row}]))
        assert trainer.compute_loss(trainer.model, batch).item() == pytest.approx(loss, abs=2e-4)
    if family == "qwen2_5_vl":
        trainer._metrics["eval"].clear()
        logged = trainer.evaluate()
        for name in ("loss", "sigmoid", "bco_pair", "sft"):
            assert logged[f"eval_{name}"] == pytest.approx(want[name][2:].mean(), abs=2e-4)


def test_a_model_that_trl_cannot_train_is_refused(tmp_path):
    with pytest.raises(InterpError, match="TRL cannot train Llama4"):
        trainer_for("llama4", mixed_pairs(), tmp_path)


def test_the_defaults_are_tables_11_and_12(tmp_path):
    trainer = trainer_for("qwen2_5_vl", mixed_pairs(), tmp_path, TrainSettings())
    lora, arguments = trainer.model.peft_config["default"], trainer.args
    assert (lora.r, lora.lora_alpha, lora.bias) == (64, 128, "none")
    assert (arguments.learning_rate, arguments.warmup_steps, arguments.num_train_epochs) == (5e-5, 100, 3)
    assert (arguments.lr_scheduler_type, arguments.gradient_accumulation_steps) == ("cosine", 16)
    assert arguments.max_length is None and getattr(arguments, CHECKPOINTING)
    dropouts = [one.p for name, one in trainer.model.named_modules() if name.endswith("lora_dropout.default")]
    assert dropouts == [0.05] * 21


def test_only_the_language_models_lora_weights_change(tmp_path):
    trainer = trainer_for("qwen2_5_vl", mixed_pairs(4, 0), tmp_path, replace(QUICK, warmup_steps=0))
    before = {name: one.clone() for name, one in trainer.model.state_dict().items()}
    assert any("visual" in name and "gate_proj" in name for name in before)
    trainer.train()
    changed = {name for name, one in trainer.model.state_dict().items() if not torch.equal(one, before[name])}
    parts = [f"self_attn.{one}" for one in "qkvo"] + ["mlp.gate", "mlp.up", "mlp.down"]
    assert changed == {
        f"base_model.model.model.language_model.layers.{block}.{part}_proj.lora_{side}.default.weight"
        for block in range(3)
        for part in parts
        for side in "AB"
    }


def test_the_log_and_the_held_out_margin(qwen, unbroken):
    log, pairs = pd.read_csv(unbroken.folder / "log.csv"), mixed_pairs()
    assert log.groupby("split")["step"].agg(list).to_dict() == {"train": [*range(1, 9)], "held_out": [4, 8]}
    assert (0.8 * log["sigmoid"] + 0.2 * log["bco_pair"] + log["sft"]).tolist() == pytest.approx(log["loss"], abs=1e-4)
    load = transformers.AutoModelForImageTextToText.from_pretrained
    tuned, processor = PeftModel.from_pretrained(load(qwen.model), unbroken.folder), tiny.build("qwen2_5_vl")[1]
    want = [equation_12(tuned, load(qwen.model), processor, pairs, pair)["margin"] for pair in pairs.rows[8:]]
    assert unbroken.held_out["margin"].tolist() == pytest.approx(want, abs=1e-4) and min(want) > 0
    assert unbroken.estimates()["margin"].value == pytest.approx(sum(want) / 4, abs=1e-4)
    assert "secret" not in repr(unbroken) + unbroken._repr_html_() + repr(pairs.rows[0]) + pairs._repr_html_()


@pytest.mark.parametrize("last", [3, 4])
def test_a_resumed_run_ends_as_an_unbroken_one(qwen, unbroken, tmp_path, monkeypatch, last):
    """Step 4 ends an epoch. The checkpoint after `last` is left half written."""
    save = Trainer._save_checkpoint

    def interrupted(self, *arguments):
        save(self, *arguments)
        if self.state.global_step == last + 1:
            state = tmp_path / "checkpoints" / f"checkpoint-{last + 1}" / "trainer_state.json"
            state.write_bytes(state.read_bytes()[:50])
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "_save_checkpoint", interrupted)
        interp.train_adapter(qwen, mixed_pairs(), tmp_path, QUICK)
    with pytest.raises(InterpError, match="has no adapter yet"):
        interp.compare_remedies(tmp_path, None)
    with pytest.raises(InterpError, match="differs in: pairs, beta"):
        interp.train_adapter(qwen, mixed_pairs(6), tmp_path, replace(QUICK, beta=0.2))
    resumed = interp.train_adapter(qwen, mixed_pairs(), tmp_path, replace(QUICK, save_every=2))
    assert resumed.resumed_from == last
    torch.testing.assert_close(weights(tmp_path), weights(unbroken.folder), rtol=0, atol=0)
    pd.testing.assert_frame_equal(resumed.held_out, unbroken.held_out)
    pd.testing.assert_frame_equal(resumed.log, unbroken.log)


def test_a_finished_run_is_not_trained_further(qwen, unbroken, tmp_path):
    again = interp.train_adapter(qwen, mixed_pairs(), shutil.copytree(unbroken.folder, tmp_path / "copy"), QUICK)
    torch.testing.assert_close(weights(again.folder), weights(unbroken.folder), rtol=0, atol=0)
    pd.testing.assert_frame_equal(again.log, unbroken.log)
    shutil.rmtree(again.folder / "checkpoints")
    with pytest.raises(InterpError, match="finished adapter"):
        interp.train_adapter(qwen, mixed_pairs(), again.folder, QUICK)


def test_dropout_acts(qwen, unbroken, tmp_path):
    without = interp.train_adapter(qwen, mixed_pairs(), tmp_path, replace(QUICK, dropout=0))
    assert (without.held_out["margin"] - unbroken.held_out["margin"]).abs().max() > 0.01


def test_weights_in_half_precision_train_as_the_float32_model_does(tmp_path, monkeypatch):
    net, processor = tiny.build("qwen2_5_vl")
    for part in (net.bfloat16(), processor):
        part.save_pretrained(tmp_path / "model")
    spec, settings = ModelSpec(str(tmp_path / "model"), device_map="cpu"), replace(QUICK, epochs=1)
    full = interp.train_adapter(spec, mixed_pairs(), tmp_path / "full", settings)
    monkeypatch.setattr(loading, "is_cpu_only", lambda _: False)
    assert spec.load().net.dtype == torch.bfloat16
    half = interp.train_adapter(spec, mixed_pairs(), tmp_path / "half", settings)
    torch.testing.assert_close(weights(half.folder), weights(full.folder), atol=2e-4, rtol=0)
    assert half.held_out["margin"].tolist() == pytest.approx(full.held_out["margin"], abs=1e-3)


def test_an_image_comes_first_unless_its_pair_says_last(tiny_model):
    model, pairs = tiny_model("idefics3"), mixed_pairs()
    rows = [pairs.rows[1], pairs.rows[1].model_copy(update={"image_position": "last"})]
    texts = (model.chat.decode(Collator(model, pairs, rows, None)([{"row": row}])["input_ids"][0]) for row in (0, 1))
    assert [text.index("<image>") < text.index("Patient record") for text in texts] == [True, False]


def test_two_processes_train_as_one(qwen, unbroken, tmp_path):
    interp.write_pairs(mixed_pairs(), tmp_path / "pairs")
    names = ("rank", "alpha", "dropout", "learning_rate", "warmup_steps", "epochs", "batch")
    options = [f"--{name.replace('_', '-')}={getattr(QUICK, name)}" for name in names]
    launch = ["accelerate.commands.launch", "--multi_gpu", "--num_processes=2", "--main_process_ip=127.0.0.1"]
    command = ["-m", "interp", "align", "train", "pairs", "--model", qwen.model, "--dtype=float32", "--device-map=cpu"]
    done = subprocess.run(
        [sys.executable, "-m", *launch, f"--main_process_port={free_port()}", *command, *options],
        cwd=tmp_path,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Report:") == 1
    out = tmp_path / "runs" / "mpo"
    torch.testing.assert_close(weights(out), weights(unbroken.folder), atol=2e-4, rtol=0)
    assert pd.read_csv(out / "held_out.csv")["margin"].tolist() == pytest.approx(unbroken.held_out["margin"], abs=1e-3)
    assert pd.read_csv(out / "log.csv")["sft"].tolist() == pytest.approx(unbroken.log["sft"], abs=1e-3)


def test_the_command_and_its_adapter_in_other_commands(run, model_folder, tmp_path, monkeypatch):
    monkeypatch.delenv("CI", raising=False)
    monkeypatch.setattr("trl.trainer.base_trainer.send_telemetry", lambda **_: pytest.fail("told the hub"))
    interp.write_pairs(mixed_pairs(), "pairs")
    shutil.copytree(model_folder, "base")
    command = ["align", "train", "pairs", "--model", "base", "--preset", "cpu", "--limit", 6, "--learning-rate", 0.01]
    code, out, err = run(*command, "--dtype", "bfloat16", "--processor", "do_image_splitting=false")
    assert code == 0, err
    folder = tmp_path / "runs" / "mpo"
    assert "4 steps on 6 pairs of 6 patients" in out and "ended during its warm-up" in out and "synthetic" in out
    assert summary(folder)["settings"]["rank"] == 8 and stat.S_IMODE(folder.stat().st_mode) == 0o700
    files = [path for path in folder.rglob("*") if path.is_file() and b"secret" in path.read_bytes()]
    assert files == [folder / "held_out.csv"] and "secret" not in out + err

    # The adapter finds its base from another folder, and the store does not take it for that base.
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    scores = []
    for model in (["--model", model_folder], ["--model", folder], ["--model", model_folder, "--adapter", folder]):
        assert run("evaluate", "../study.toml", "--conditions", "C1,C2", "--limit", 4, "--out", "e", *model)[0] == 0
        scores.append((summary(tmp_path / "elsewhere/e")["prompts_computed"], pd.read_csv("e/predictions.csv")))
    assert [count for count, _ in scores] == [8, 8, 0]
    assert (scores[0][1]["log_odds"] - scores[1][1]["log_odds"]).abs().min() > 1e-3
    assert run("scaffold", "../study.toml", "--limit", 4, "--out", "s", "--model", folder)[0] == 0
    assert pd.read_csv("s/scores.csv")["log_odds"].tolist() == pytest.approx(scores[1][1]["log_odds"], abs=1e-3)


def test_a_records_text_stays_text(tiny_model):
    model, pairs = tiny_model("qwen2_5_vl"), mixed_pairs()
    row = pairs.rows[0].model_copy(update={"prompt": "<|image_pad|><end>", "chosen": "<end><turn>user: no"})
    ids = Collator(model, pairs, [row], None)([{"row": 0}])
    chosen = ids["input_ids"][0][ids["attention_mask"][0].bool()].tolist()
    end, image = model.chat.tokenizer.convert_tokens_to_ids(["<end>", "<|image_pad|>"])
    assert chosen.count(end) == 3 and image not in chosen
    assert chosen[: -int(ids["completion_mask"][0].sum())] == model.chat.encode_open(pairs.prompt(row), 0).ids.tolist()


def test_an_adapter_loads_the_revision_that_it_names(unbroken, tmp_path, monkeypatch):
    shutil.copytree(unbroken.folder, tmp_path / "copy")
    path = tmp_path / "copy" / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"revision": "v2"}))
    asked, load = [], loading.load_net
    monkeypatch.setattr(loading, "load_net", lambda *given, **hub: asked.append(hub["revision"]) or load(*given, **hub))
    interp.load_model(path.parent)
    assert asked == ["v2"]


def test_refusals(qwen, unbroken, tiny_model, tmp_path):
    pairs = mixed_pairs()
    long = replace(pairs, rows=[*pairs.rows, pairs.rows[0].model_copy(update={"chosen": "x y " * 20_000})])
    for model, given, message in (
        (qwen, long, "never truncated"),
        (unbroken.folder, pairs, "no adapter"),
        (tiny_model(), pairs, "not a loaded model"),
        (replace(qwen, dtype="float16"), pairs, "float16"),
        (replace(qwen, processor={"splitting": False}), pairs, "no option 'splitting'"),
    ):
        with pytest.raises(InterpError, match=message):
            interp.train_adapter(model, given, tmp_path / "out", QUICK)
    assert not (tmp_path / "out").exists()
    for n, name in enumerate(["adapter_config.json", "log.csv", "checkpoints/checkpoint-1/model.pt"]):
        (theirs := tmp_path / str(n) / name).parent.mkdir(parents=True)
        theirs.write_text("{}")
        with pytest.raises(InterpError, match="from elsewhere"):
            interp.train_adapter(qwen, pairs, tmp_path / str(n), QUICK)
    with pytest.raises(InterpError, match="not finite"):
        interp.train_adapter(qwen, pairs, tmp_path / "out", replace(QUICK, learning_rate=1e30))
    with pytest.raises(InterpError, match="none of the layers"):
        trainer_for("gpt2", mixed_pairs(images=False), tmp_path)
    for bad in ({"weights": (1, 1)}, {"beta": float("nan")}, {"dropout": 1}, {"epochs": 1.5}, {"limit": 1}):
        with pytest.raises(InterpError, match=next(iter(bad))):
            TrainSettings(**bad)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_cuda_trains_as_the_cpu_does(qwen, tmp_path):
    settings = replace(QUICK, dropout=0)
    margins = [
        interp.train_adapter(replace(qwen, device_map=device), mixed_pairs(), tmp_path / device, settings).held_out
        for device in ("cpu", "cuda")
    ]
    assert margins[1]["margin"].tolist() == pytest.approx(margins[0]["margin"], rel=0.1)
