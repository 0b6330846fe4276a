"""Load a model from a hub id, a folder or memory, with an optional peft adapter."""

import json
import logging
import os
import shutil
import sys
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import safe_open
from torch import nn
from transformers.utils import cached_file, extract_commit_hash

from interp.errors import InterpError, first_line, needs_extra
from interp.model.model import Model
from interp.model.precision import HALF

PAPER_MODELS = {
    # Table 7 links InternVL2.5 under these names, and its text means 3.5. Only the copies in transformers' own
    # format, here and for LLaVA, load without running code from their repositories.
    "InternVL3.5-4B": "OpenGVLab/InternVL3_5-4B-HF",
    "InternVL3.5-14B": "OpenGVLab/InternVL3_5-14B-HF",
    "GLM-4.1V-9B": "zai-org/GLM-4.1V-9B-Thinking",
    "GLM-4.6V-Flash": "zai-org/GLM-4.6V-Flash",
    "LLaVA-OV-1.5-4B": "Deep-VLM/LLaVA-OneVision-1.5-4B-Instruct-hf",
    "Ministral-3-3B": "mistralai/Ministral-3-3B-Instruct-2512-BF16",
    "Ministral-3-14B": "mistralai/Ministral-3-14B-Instruct-2512-BF16",
    "Qwen2.5-VL-3B": "Qwen/Qwen2.5-VL-3B-Instruct",
    "Qwen2.5-VL-32B": "Qwen/Qwen2.5-VL-32B-Instruct",
    "Qwen2.5-VL-72B": "Qwen/Qwen2.5-VL-72B-Instruct",
    "Qwen3-VL-2B": "Qwen/Qwen3-VL-2B-Instruct",
    "Qwen3-VL-32B": "Qwen/Qwen3-VL-32B-Instruct",
}
_FOLDED = {short.casefold(): checkpoint for short, checkpoint in PAPER_MODELS.items()}
_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
_SAVED_AS_HALF = {"BF16": torch.bfloat16, "F16": torch.float16}
_MISTRAL = ("mistral", "ministral", "pixtral")

log = logging.getLogger(__name__)


def load_model(
    source: str | Path | torch.nn.Module,
    *,
    dtype: str | torch.dtype | None = None,
    device_map: str | dict[str, Any] | None = None,
    adapter: str | Path | None = None,
    processor: Any = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
    thinking: bool | None = None,
) -> Model:
    """Load a vision-language or text-only model, and check that its logit lens equals its logits.

    Args:
        source: A hub id, one of the paper's short names, a model or peft adapter folder, or a loaded transformers or
            peft model, which stays where and as it is.
        dtype: That of the arithmetic: "float32" by default, or "bfloat16" or "float16", which are faster and bias a
            shift. On a GPU, weights stay as small as they were saved.
        device_map: A device, or what transformers accepts. The default is every GPU there is, else the CPU.
        adapter: A peft adapter to put on the model, as a hub id or a folder.
        processor: A tokenizer or processor. It is needed only for a model that has none saved beside it.
        revision: A branch, tag or commit on the hub.
        trust_remote_code: Run the code in the model's repository.
        thinking: Switches the model's reasoning on or off. By default it reasons if it does so by itself.

    Example:
        >>> model = interp.load_model("HuggingFaceTB/SmolVLM-500M-Instruct")
        >>> model.doctor()  # which shortcuts apply to it
    """
    if not isinstance(source, str | os.PathLike | nn.Module):
        raise InterpError("load_model takes a name, a folder or a loaded model. For a ModelSpec, call its load().")
    wanted = _named_dtype(dtype)
    hub = {"revision": revision, "trust_remote_code": trust_remote_code}

    # The checks and the edits hook the model, which a compiled one does not allow.
    net: Any = getattr(source, "_orig_mod", source)
    commit = None
    if isinstance(source, torch.nn.Module):
        name = net.config.name_or_path
        if device_map is not None or wanted not in (torch.float32, net.dtype):
            raise InterpError("A loaded model keeps its dtype and device. Pass its name to load it another way.")
        if processor is None and not name:
            raise InterpError("This model was not loaded from a checkpoint, so pass its processor= too.")
    else:
        name = checkpoint_of(str(source))
        with loading(f"model {name!r}"):
            if base := _adapter_base(name, revision):
                if adapter is not None:
                    raise InterpError(f"{name!r} is an adapter itself, so it cannot take another.")
                adapter, (name, hub["revision"]) = name, base
            device_map = device_map or best_device_map()
            config = transformers.AutoConfig.from_pretrained(name, **hub)
            # A CPU is faster with float32 weights. Quantised ones have a size of their own.
            if wanted != torch.float32 or is_cpu_only(device_map) or hasattr(config, "quantization_config"):
                net = load_net(_auto_class(config), name, dtype=wanted, device_map=device_map, **hub)
            else:
                net = _load_as_saved(_auto_class(config), name, device_map=device_map, **hub)
            commit = extract_commit_hash(cached_file(name, "config.json", revision=hub["revision"]), None)
    if processor is None:
        with loading(f"the processor of {name!r}"):
            processor = _load_processor(name, net.config, hub)
    if adapter is not None:
        net = _add_adapter(net, str(adapter), wanted)
    net, adapter = _unwrap(net), None if adapter is None else str(adapter)
    # Quantised layers are left alone: their kernels choose their own arithmetic.
    holds_half = not getattr(net, "is_quantized", False) and any(one.dtype in HALF for one in net.parameters())
    widen = wanted == torch.float32 and holds_half
    return Model(net, processor, name or type(net).__name__, commit, adapter, thinking=thinking, widen=widen)


def load_tokenizer(source: str | Path, revision: str | None = None, trust_remote_code: bool = False) -> Any:
    """The tokenizer that `load_model` would use, without the weights."""
    with loading(f"the tokenizer of {str(source)!r}"):
        processor = _config_and_processor(str(source), revision, trust_remote_code)[1]
    return getattr(processor, "tokenizer", processor)


def load_hollow(name: str, dtype: str | None, revision: str | None, trust_remote_code: bool) -> tuple[Any, Any]:
    """The network that `load_model` would load, with shapes and no weights, and its processor."""
    with loading(f"model {name!r}"):
        config, processor = _config_and_processor(name, revision, trust_remote_code)
        options = {"dtype": _named_dtype(dtype), "trust_remote_code": trust_remote_code}
        with torch.device("meta"):
            net = _auto_class(config).from_config(config, **options)
    return net, processor


def load_net(auto: Any, name: str, **options: Any) -> Any:
    net, report = auto.from_pretrained(name, output_loading_info=True, **options)
    if missing := report["missing_keys"]:
        raise InterpError(
            f"Cannot load model {name!r}: its checkpoint lacks {len(missing)} weights, such as {min(missing)}, "
            "which would be random. Look for a copy in transformers' own format, often named ...-hf."
        )
    return net


def checkpoint_of(name: str) -> str:
    """A folder of that name comes before a short name."""
    return name if Path(name).is_dir() else _FOLDED.get(name.casefold(), name)


def best_device_map() -> str:
    if torch.cuda.is_available():
        return "auto"
    if torch.backends.mps.is_available():
        return "mps"
    _tell_of_an_idle_gpu()
    return "cpu"


def silence_libraries() -> None:
    """For commands, whose errors are one line. Missing weights, which transformers only warns of, are refused."""
    transformers.logging.set_verbosity_error()
    if not sys.stderr.isatty():
        transformers.logging.disable_progress_bar()


@contextmanager
def loading(what: str) -> Iterator[None]:
    try:
        yield
    except InterpError:
        raise
    except Exception as error:  # the hub, safetensors and transformers share no base class
        cause = first_line(error)
        if "trust_remote_code" in str(error):
            cause = "it needs its own code to run. If you trust that code, pass --trust-remote-code."
        raise InterpError(f"Cannot load {what}: {cause}") from error


def is_cpu_only(device_map: str | dict[str, Any]) -> bool:
    places = {str(place) for place in (device_map.values() if isinstance(device_map, dict) else [device_map])}
    return places <= {"cpu", "disk"} or not (torch.cuda.is_available() or torch.backends.mps.is_available())


@cache
def _tell_of_an_idle_gpu() -> None:
    """A driver's own tool shows a GPU that torch does not see. One that the user has hidden is meant to be idle."""
    tool = next(filter(shutil.which, ("nvidia-smi", "rocm-smi")), None)
    if tool and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1"):
        log.warning(
            "This machine has a GPU driver, but torch %s cannot use it, so the model runs on the CPU. Install the "
            "build of torch for the driver that %s shows, or pass --device-map cpu.",
            torch.__version__,
            tool,
        )


def _load_as_saved(auto: Any, name: str, **options: Any) -> Any:
    """Nothing is rounded: the files say what they hold, whatever the configuration claims."""
    if not (saved := _saved_tensors(name, options["revision"])):
        return load_net(auto, name, dtype="auto", **options)
    sizes: Counter[str] = Counter()
    for kind, shape in saved:
        sizes[kind] += shape.numel()
    if (main := max(sizes, key=sizes.__getitem__)) not in _SAVED_AS_HALF:
        return load_net(auto, name, dtype=torch.float32, **options)
    # Some checkpoints keep a few small tensors in float32. transformers loads each into its empty parameter's dtype.
    others = {shape for kind, shape in saved if kind != main}

    def keep_whole(_module: nn.Module, _name: str, weight: nn.Parameter | None) -> Any:
        if weight is not None and weight.is_meta and weight.dtype == _SAVED_AS_HALF[main] and weight.shape in others:
            return nn.Parameter(weight.float())
        return None

    with nn.modules.module.register_module_parameter_registration_hook(keep_whole):
        return load_net(auto, name, dtype=_SAVED_AS_HALF[main], **options)


def _saved_tensors(name: str, revision: str | None) -> list[tuple[str, torch.Size]]:
    """The type and shape of each floating-point tensor, from the headers of safetensors files."""

    def fetch(file: str) -> str | None:
        return cached_file(name, file, revision=revision, _raise_exceptions_for_missing_entries=False)

    index = fetch("model.safetensors.index.json")
    files = set(json.loads(Path(index).read_bytes())["weight_map"].values()) if index else {"model.safetensors"}
    saved = []
    for path in filter(None, map(fetch, sorted(files))):
        with safe_open(path, "pt") as file:
            slices = map(file.get_slice, file.keys())
            saved += [(one.get_dtype(), torch.Size(one.get_shape())) for one in slices if "F" in one.get_dtype()]
    return saved


def _config_and_processor(name: str, revision: str | None, trust_remote_code: bool) -> tuple[Any, Any]:
    name = checkpoint_of(name)
    if base := _adapter_base(name, revision):
        name, revision = base
    hub: dict[str, Any] = {"revision": revision, "trust_remote_code": trust_remote_code}
    config = transformers.AutoConfig.from_pretrained(name, **hub)
    return config, _load_processor(name, config, hub)


def _adapter_base(name: str, revision: str | None) -> tuple[str, str | None] | None:
    """The base model's name and revision, if `name` holds an adapter and no model."""
    if not Path(name).is_dir() and (name.startswith((".", "~")) or name.count("/") > 1 or Path(name).is_absolute()):
        raise InterpError(f"Cannot load model {name!r}: there is no such folder.")
    try:
        path = cached_file(name, "adapter_config.json", revision=revision)
    except OSError:
        return None
    if path is None:
        return None
    config = json.loads(Path(path).read_bytes())
    if not (base := config.get("base_model_name_or_path")):
        raise InterpError(f"The adapter {name!r} names no base model. Load the base, with this as its adapter.")
    return None if base == name else (base, config.get("revision"))


def _named_dtype(dtype: str | torch.dtype | None) -> torch.dtype:
    if str(dtype).removeprefix("torch.") not in (*_DTYPES, "None", "auto"):
        raise InterpError(f"Unknown dtype {dtype!r}: choose from {', '.join(_DTYPES)}.")
    return _DTYPES.get(str(dtype).removeprefix("torch."), torch.float32)


def _auto_class(config: Any) -> Any:
    is_vlm = type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING or (
        "AutoModelForImageTextToText" in getattr(config, "auto_map", {})
    )
    return transformers.AutoModelForImageTextToText if is_vlm else transformers.AutoModelForCausalLM


def _load_processor(name: str, config: Any, hub: dict[str, Any]) -> Any:
    # transformers warns that Mistral's older tokenizers split text wrongly without this. It also keeps an installed
    # mistral-common from taking over, which has no chat template to render.
    mended = {"fix_mistral_regex": True} if config.model_type.startswith(_MISTRAL) else {}
    return transformers.AutoProcessor.from_pretrained(name, **hub, **mended)


def _add_adapter(net: Any, adapter: str, dtype: torch.dtype) -> Any:
    with needs_extra("peft", "Adapters need"):
        from peft import PeftModel
    with loading(f"adapter {adapter!r}"), warnings.catch_warnings():
        # peft only warns when an adapter's weights do not fit, and then runs as the base model.
        warnings.filterwarnings("error", message=".*missing adapter keys")
        tuned = PeftModel.from_pretrained(net, adapter)
        # A module that the adapter replaces whole has been loaded in the dtype of the base's weights.
        rounded = [one for name, one in tuned.named_parameters() if ".default" in name and one.dtype in HALF]
        if rounded and dtype == torch.float32:
            for weight in rounded:
                weight.data = weight.data.float()
            tuned.load_adapter(adapter, "default")
    return tuned


def _unwrap(net: Any) -> Any:
    """LoRA and its kin live inside the base model's layers. Adapters that act in the wrapper would be lost."""
    if not hasattr(net, "get_base_model"):
        return net
    for config in net.peft_config.values():
        if config.is_prompt_learning or getattr(config, "alora_invocation_tokens", None):
            raise InterpError("Adapters that add or look for prompt tokens are not supported; LoRA is.")
    return net.get_base_model()
