"""Loading, adapters, and the refusal of models whose numbers could not be trusted."""

import copy

import numpy as np
import pytest
import torch
from peft import LoraConfig, PromptTuningConfig, get_peft_model
from safetensors.torch import load_file, save_file

import interp
from interp import Answers, InterpError, Prompt
from tests.support import tiny
from tests.support.reference import LABEL_PAIRS, plain_forward

PROMPTS = [Prompt("Patient record: Sex: female"), Prompt("Patient record: Sex: male, Age: 50")]


def scores(model):
    return interp.Runner(model).read(PROMPTS, len(PROMPTS), Answers(*LABEL_PAIRS[0])).log_odds


def expected(net, processor):
    return [plain_forward(net, processor, prompt, LABEL_PAIRS[0])["log_odds"] for prompt in PROMPTS]


@pytest.mark.parametrize("family", [*tiny.VLMS, "llama", "gpt2"])
def test_a_saved_folder_gives_the_numbers_of_the_model_in_memory(family, tmp_path):
    model = interp.load_model(tiny.save(family, tmp_path / "model"), dtype="float32", device_map="cpu")
    assert model.describe()["family"] == family and model.chat.takes_images == (family in tiny.VLMS)
    np.testing.assert_allclose(scores(model), expected(*tiny.build(family)), atol=1e-4)


def test_a_device_map_that_offloads_gives_the_same_numbers_and_keys(tmp_path):
    folder = tiny.save("llama", tmp_path / "model")
    places = {"model.embed_tokens": "cpu", "model.rotary_emb": "cpu", "model.layers.0": "cpu"}
    places |= dict.fromkeys(["model.layers.1", "model.layers.2", "model.norm", "lm_head"], "disk")
    offloaded = interp.load_model(folder, dtype="float32", device_map=places)
    assert offloaded.net.lm_head.weight.is_meta and not offloaded.is_hooked()
    np.testing.assert_allclose(scores(offloaded), expected(*tiny.build("llama")), atol=1e-4)
    assert offloaded.fingerprint() == interp.load_model(folder, dtype="float32", device_map="cpu").fingerprint()


@pytest.fixture
def adapted(tmp_path):
    base = interp.load_model(tiny.save("qwen2_5_vl", tmp_path / "base"), dtype="float32", device_map="cpu")
    config = LoraConfig(
        r=2, lora_dropout=0.5, target_modules=["q_proj", "down_proj", "lm_head"], init_lora_weights=False
    )
    net = get_peft_model(copy.deepcopy(base.net), config)
    net.save_pretrained(tmp_path / "adapter", save_embedding_layers=False)
    return base, net, tmp_path / "adapter"


def test_an_adapter_acts_however_it_is_given(adapted):
    base, net, folder = adapted
    plain = scores(base)
    models = [
        interp.load_model(net),
        interp.load_model(folder, dtype="float32"),
        interp.load_model(base.name, adapter=folder, dtype="float32"),
    ]
    reference = expected(net.eval(), base.processor)
    assert np.abs(plain - reference).min() > 1e-2
    for model in models:
        assert not model.is_hooked() and model.doctor().query("passed")["name"].str.contains("shared prefixes,").any()
        np.testing.assert_allclose(scores(model), reference, atol=1e-4)
    with net.disable_adapter():
        np.testing.assert_allclose(scores(models[0]), plain, atol=1e-4)


def test_an_adapter_whose_weights_do_not_fit_is_refused(adapted):
    base, _, folder = adapted
    path = folder / "adapter_model.safetensors"
    save_file({f"other.{name}": value for name, value in load_file(path).items()}, path)
    with pytest.raises(InterpError, match="missing adapter keys"):
        interp.load_model(base.name, adapter=folder)


def test_prompt_tuning_is_refused_rather_than_ignored():
    net, processor = tiny.build("llama")
    tuned = get_peft_model(net, PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2))
    with pytest.raises(InterpError, match="not supported"):
        interp.load_model(tuned, processor=processor)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_model_whose_logits_are_not_its_lens_is_refused(dtype):
    net, processor = tiny.build("llama")
    forward = net.to(dtype).forward

    def rescaled(*args, **kwargs):
        output = forward(*args, **kwargs)
        output.logits = output.logits * 1.05
        return output

    net.forward = rescaled
    with pytest.raises(InterpError, match="lens does not equal its logits"):
        interp.load_model(net, processor=processor)


def test_a_checkpoint_that_lacks_weights_is_refused(tmp_path):
    with pytest.raises(InterpError, match="lacks 9 weights"):
        interp.load_model(tiny.save("llama", tmp_path, num_hidden_layers=4))


def test_remote_code_runs_only_when_asked(tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    classes = {"AutoConfig": "own.OwnConfig", "AutoModelForCausalLM": "own.OwnModel"}
    folder, marker = tiny.save("llama", tmp_path / "model", model_type="own", auto_map=classes), tmp_path / "ran"
    (folder / "own.py").write_text(
        f"import transformers\nopen({str(marker)!r}, 'w').close()\n"
        "class OwnConfig(transformers.LlamaConfig):\n    model_type = 'own'\n"
        "class OwnModel(transformers.LlamaForCausalLM):\n    config_class = OwnConfig\n"
    )
    with pytest.raises(InterpError, match="--trust-remote-code"):
        interp.load_model(folder)
    assert not marker.exists()
    assert type(interp.load_model(folder, trust_remote_code=True).net).__name__ == "OwnModel"
    assert marker.exists()


def test_a_loaded_model_is_not_converted_behind_its_owners_back():
    net, processor = tiny.build("llama")
    with pytest.raises(InterpError, match="keeps its dtype"):
        interp.load_model(net, processor=processor, dtype="bfloat16")
    with pytest.raises(InterpError, match="processor="):
        interp.load_model(net)


def test_a_spec_is_sent_to_its_own_load():
    with pytest.raises(InterpError, match=r"call its load\(\)"):
        interp.load_model(interp.ModelSpec("m"))


@pytest.mark.usefixtures("real_data")
def test_a_hub_model_records_its_commit():
    assert len(interp.load_model("HuggingFaceTB/SmolVLM-256M-Instruct").describe()["revision"]) == 40
