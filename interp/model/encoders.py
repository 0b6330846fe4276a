"""Small models that write no text: one for entailment, and one that embeds images. Both run in float32."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import transformers
from PIL.Image import Image

from interp.errors import InterpError
from interp.model.fingerprint import fingerprint
from interp.model.loading import best_device_map, checkpoint_of, load_net, loading
from interp.model.precision import full_precision


def _load(auto: Any, name: str, revision: str | None = None, device: str | None = None) -> Any:
    net = load_net(auto, name, dtype=torch.float32, revision=revision)
    return net.to(best_device_map().replace("auto", "cuda") if device in (None, "auto") else device).eval()


def is_classifier(name: str) -> bool:
    with loading(f"model {name!r}"):
        settings, _ = transformers.PreTrainedConfig.get_config_dict(checkpoint_of(name))
    return any(one.endswith("ForSequenceClassification") for one in settings.get("architectures") or ())


class Entailment:
    """A model for natural language inference (NLI)."""

    def __init__(self, name: str, revision: str | None = None, device: str | None = None) -> None:
        with loading(f"model {name!r}"):
            self._net = _load(transformers.AutoModelForSequenceClassification, name, revision, device)
            # A reply's "[SEP]" stays text.
            options = {"revision": revision, "split_special_tokens": True}
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(name, **options)
        labels = {label.lower(): place for place, label in self._net.config.id2label.items()}
        if "entailment" not in labels:
            raise InterpError(f"{name!r} is a classifier with no label 'entailment', so it is not an NLI model.")
        self._entails, self.fingerprint = labels["entailment"], fingerprint(self._net)
        # RoBERTa keeps two positions for itself.
        self._context = min(self._tokenizer.model_max_length, self._net.config.max_position_embeddings - 2)

    def fits(self, premise: str, hypothesis: str) -> bool:
        return len(self._tokenizer(premise, hypothesis, verbose=False)["input_ids"]) <= self._context

    @torch.no_grad()
    @full_precision()
    def __call__(self, pairs: Sequence[tuple[str, str]]) -> torch.Tensor:
        """The probability that each premise entails its hypothesis. Every pair must fit."""
        inputs = self._tokenizer(*map(list, zip(*pairs, strict=True)), padding=True, return_tensors="pt")
        return self._net(**inputs.to(self._net.device)).logits.softmax(-1)[:, self._entails].cpu()


class ImageEmbedding:
    """An image encoder's pooled output, such as DINOv2's or CLIP's."""

    def __init__(self, name: str) -> None:
        with loading(f"image encoder {name!r}"):
            if type(transformers.AutoConfig.from_pretrained(name)) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
                raise InterpError(f"{name!r} writes text. Identity needs an image encoder, such as DINOv2 or CLIP.")
            self._processor = transformers.AutoImageProcessor.from_pretrained(name)
            self._net = _load(transformers.AutoModel, name)
        self._name = name

    @torch.no_grad()
    @full_precision()
    def __call__(self, image: Image) -> np.ndarray:
        """A unit vector."""
        inputs = self._processor(images=image, return_tensors="pt").to(self._net.device)
        pooled = getattr(getattr(self._net, "get_image_features", self._net)(**inputs), "pooler_output", None)
        if pooled is None:
            raise InterpError(f"{self._name!r} is not an image encoder with one pooled vector for an image.")
        return torch.nn.functional.normalize(pooled.flatten(), dim=0).cpu().numpy()
