"""TRL's `DPOTrainer`, set up for Eq. 12 with LoRA on the language model.

TRL's own collators would tokenise differently from an evaluation: they let a record's text pass for control tokens,
and know nothing of a study's image options.
"""

import logging
import math
import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from accelerate import PartialState
from accelerate.utils import send_to_device
from datasets import Dataset
from peft import LoraConfig
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils.rnn import pad_sequence
from tqdm.auto import tqdm
from transformers import PrinterCallback, TrainerCallback
from trl import DPOConfig, DPOTrainer

from interp.errors import InterpError
from interp.model.anatomy import Anatomy
from interp.model.encoded import PER_TOKEN
from interp.model.generation import end_tokens
from interp.model.model import Model
from interp.remedies.adapter import ADAPTER_FILES, LOG, TERMS, TrainSettings, save_progress
from interp.remedies.pairs import HELD_OUT, TRAIN, Pair, Pairs

# Table 11's seven, and the names under which GLM and Phi fuse some of them.
_PROJECTIONS = ("q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj", "qkv_proj", "gate_up_proj")
# transformers has renamed this setting.
CHECKPOINTING = f"{'activation' if hasattr(DPOConfig, 'activation_checkpointing') else 'gradient'}_checkpointing"
LOG_PROBS = ("chosen", "rejected", "chosen_before", "rejected_before")
_LOGGED = {"loss": "loss", **{name: name for name in TERMS}, "rewards/margins": "margin", "rewards/accuracies": "wins"}

log = logging.getLogger(__name__)


class Collator:
    """Takes one `{"row": n}`, a place in `rows`. The batch is the chosen sequence and the rejected one."""

    def __init__(self, model: Model, pairs: Pairs, rows: Sequence[Pair], processor: Mapping[str, Any] | None) -> None:
        self._chat, self._dtype = model.chat, model.dtype
        self._end = model.chat.end_of_turn(end_tokens(model.anatomy))
        self._pairs, self._rows, self._processor = pairs, rows, processor

    def check(self) -> None:
        """Raise now, not hours into training, for the pairs that are likeliest to be too long or to be refused."""
        sizes = [len(row.system + row.prompt) + max(len(row.chosen), len(row.rejected)) for row in self._rows]
        by_size = sorted(range(len(sizes)), key=sizes.__getitem__)
        for row in {(self._rows[row].condition, bool(self._rows[row].image)): row for row in by_size}.values():
            self([{"row": row}])

    def __call__(self, examples: Sequence[Mapping[str, Any]]) -> dict[str, Tensor]:
        (example,) = examples
        pair = self._rows[example["row"]]
        prompt, replies = self._chat.encode_replies(self._pairs.prompt(pair, self._processor), pair.replies, self._end)
        both = [prompt.followed_by(reply) for reply in replies]
        ids = pad_sequence([torch.from_numpy(one.ids).long() for one in both], True, self._end)
        positions = torch.arange(ids.shape[1])
        attended = positions < torch.tensor([[len(one)] for one in both])
        batch = {
            "row": torch.tensor([example["row"]]),
            "input_ids": ids,
            "attention_mask": attended.long(),
            "completion_mask": (attended & (positions >= len(prompt))).long(),
        }
        for name, value in prompt.extra.items():
            if name in PER_TOKEN:
                batch[name] = pad_sequence([one.extra[name][0] for one in both], batch_first=True)
            else:
                batch[name] = torch.cat([value, value]).to(self._dtype if value.is_floating_point() else None)
        return batch


class Trainer(DPOTrainer):
    """The collator's first `trained` rows are trained on, and the next `held_out` scored after each epoch.

    `scored` has the `LOG_PROBS` of each held-out row, as they were at the step `scored_at`.
    """

    def __init__(
        self, model: Model, collator: Collator, trained: int, held_out: int, settings: TrainSettings, folder: Path
    ) -> None:
        cpu = model.device.type == "cpu"
        if settings.batch % (count := processes(cpu).num_processes):
            raise InterpError(f"A batch of {settings.batch} pairs cannot be shared equally by {count} processes.")
        if model.anatomy.head in model.net.base_model.modules():
            raise InterpError(f"TRL cannot train {type(model.net).__name__}, whose head lies inside its base model.")
        lora = LoraConfig(
            r=settings.rank,
            lora_alpha=settings.alpha,
            lora_dropout=settings.dropout,
            bias="none",
            target_modules=_lora_targets(model.anatomy),
            task_type="CAUSAL_LM",
        )
        # The reference is this model with its adapter off, so the only dropout is to be the adapter's.
        for module in model.net.modules():
            if isinstance(module, torch.nn.Dropout):
                module.p = 0.0
        arguments = _Config(
            output_dir=str(folder),
            loss_type=list(TERMS),
            loss_weights=list(settings.weights),
            beta=settings.beta,
            router_aux_loss_coef=0.0,
            disable_dropout=False,
            max_length=None,
            learning_rate=settings.learning_rate,
            lr_scheduler_type="cosine",
            warmup_steps=settings.warmup_steps,
            num_train_epochs=settings.epochs,
            per_device_train_batch_size=1,
            per_device_eval_batch_size=1,
            gradient_accumulation_steps=settings.batch // count,
            **{CHECKPOINTING: settings.gradient_checkpointing},
            bf16=model.dtype == torch.bfloat16,
            use_cpu=cpu,
            seed=settings.seed,
            # By steps, since the end of an epoch comes after its last checkpoint and a resumed run would skip it.
            eval_strategy="steps" if held_out else "no",
            eval_steps=math.ceil(trained / settings.batch),
            save_steps=settings.save_every,
            save_total_limit=2,
            logging_steps=1,
            remove_unused_columns=False,
            dataloader_pin_memory=False,
            ddp_find_unused_parameters=False,
            disable_tqdm=True,
            report_to="none",
        )
        if (model.device.index or 0) != (arguments.device.index or 0):
            raise InterpError("Training starts on the first GPU in sight. Choose others with CUDA_VISIBLE_DEVICES.")
        if any(parameter.is_meta for parameter in model.net.parameters()):
            raise InterpError("Part of the model is offloaded, and so cannot be trained. It needs more GPU memory.")
        super().__init__(
            model.net,
            args=arguments,
            data_collator=collator,
            train_dataset=_places(0, trained),
            eval_dataset=_places(trained, held_out) if held_out else None,
            processing_class=model.processor,
            peft_config=lora,
        )
        # Every process has loaded the same base. Its weights may be views that cannot be written to.
        frozen = [
            name for name, weight in self.model.named_parameters(remove_duplicate=False) if not weight.requires_grad
        ]
        DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(self.model, frozen)
        self.remove_callback(PrinterCallback)
        self.model.peft_config["default"].revision = model.revision
        self.scored: dict[int, list[float]] = {}
        self.scored_at: int | None = None

    def fit(self, steps: int, checkpoint: tuple[int, Path] | None, out: Path) -> None:
        """Train, from the `checkpoint` if any. The log goes to `out` with each checkpoint, and at last the adapter."""
        is_main, (done, folder) = self.is_world_process_zero(), checkpoint or (0, None)
        if done and is_main:
            log.warning("Resuming from step %d of %d.", done, steps)

        class Watcher(TrainerCallback):
            def on_log(*_: Any, logs: dict[str, Any], **__: Any) -> None:
                if "loss" in logs:
                    bar.set_postfix({name: logs[name] for name in TERMS}, refresh=False)
                    bar.update()

            def on_save(*_: Any, **__: Any) -> None:
                if is_main:
                    save_progress(out, {LOG: self.history()})

        self.add_callback(Watcher)
        with tqdm(total=steps, initial=done, desc="MPO", unit="step", disable=None if is_main else True) as bar:
            self.train(resume_from_checkpoint=folder and str(folder))
        if is_main:
            with tempfile.TemporaryDirectory(dir=self.args.output_dir) as staged:
                self.model.save_pretrained(staged, save_embedding_layers=False)
                save_progress(out, {name: Path(staged, name) for name in ADAPTER_FILES})

    def history(self) -> pd.DataFrame:
        """A row per step, and one per scoring of the held-out pairs."""
        rows = [
            {"step": entry["step"], "epoch": entry["epoch"], "split": split}
            | {name: entry[prefix + key] for key, name in _LOGGED.items()}
            | {name: entry.get(name) for name in ("learning_rate", "grad_norm")}
            for entry in self.state.log_history
            for split, prefix in ((TRAIN, ""), (HELD_OUT, "eval_"))
            if prefix + "loss" in entry
        ]
        return pd.DataFrame(rows).drop_duplicates(["step", "split"], keep="last").reset_index(drop=True)

    def compute_loss(self, model: Any, inputs: dict[str, Tensor], *arguments: Any, **options: Any) -> Tensor:
        """TRL's loss. TRL logs only the total, so its terms are read off the two passes that it makes."""
        inputs = dict(inputs)
        row = inputs.pop("row")
        # Dropout then depends neither on where a run was resumed nor on which process has the pair.
        entropy = np.random.SeedSequence([self.args.seed, self.state.global_step, int(row)])
        torch.manual_seed(int(entropy.generate_state(1)[0]))
        sums: list[Tensor] = []

        def keep(_: Any, __: Any, output: Any) -> Any:
            # TRL's forward pass replaces the one that brings the outputs of a split model back from its last GPU.
            output = send_to_device(output, row.device)
            sums.append(output.log_probs.detach().float().sum(dim=1))
            return output

        with self.model.register_forward_hook(keep):
            loss = super().compute_loss(model, inputs, *arguments, **options)
        policy, reference = sums
        length = inputs["completion_mask"][0].sum()[None]
        self._record(self.accelerator.gather(torch.cat([row, length, policy, reference])[None]).cpu())
        return loss

    def _record(self, gathered: Tensor) -> None:
        """`gathered` is `process value`: the row, the chosen reply's length, and the `LOG_PROBS`."""
        if not gathered.isfinite().all():
            raise InterpError("The loss is not finite, so training stopped. Use a lower learning rate, or float32.")
        rows, lengths, log_probs = gathered[:, 0], gathered[:, 1], gathered[:, 2:]
        chosen, rejected = (self.beta * (log_probs[:, :2] - log_probs[:, 2:])).T
        terms = (
            -F.logsigmoid(chosen - rejected),
            -F.logsigmoid(chosen) - F.logsigmoid(-rejected),
            -log_probs[:, 0] / lengths,
        )
        for name, term in zip(TERMS, terms, strict=True):
            self._metrics["train" if self.model.training else "eval"][name].append(float(term.mean()))
        if not self.model.training:
            self.scored |= dict(zip(rows.int().tolist(), log_probs.tolist(), strict=True))
            self.scored_at = self.state.global_step

    def _prepare_dataset(self, dataset: Any, *_: Any) -> Any:
        """The collator encodes each pair. TRL would take the whole dataset for text if its first row has no image."""
        return dataset

    def _send_telemetry(self) -> None:
        """TRL would tell the hub about the run."""


def processes(cpu: bool) -> Any:
    """Those that `accelerate launch` started, or this one alone."""
    return PartialState(cpu=cpu)


def _lora_targets(anatomy: Anatomy) -> str:
    """A pattern of whole names. Bare ones would match the vision tower's layers too."""
    found = {
        name
        for block in anatomy.blocks
        for name, module in block.named_modules()
        if isinstance(module, torch.nn.Linear) and name.rpartition(".")[2] in _PROJECTIONS
    }
    if not found:
        raise InterpError(f"The model's blocks have none of the layers that MPO adapts: {', '.join(_PROJECTIONS)}.")
    first = next(name for name, module in anatomy.net.named_modules() if module is anatomy.blocks[0])
    return rf"{re.escape(first.rpartition('.')[0])}\.\d+\.({'|'.join(map(re.escape, sorted(found)))})"


class _Config(DPOConfig):
    @property
    def n_gpu(self) -> int:
        """One process leaves the model where it was loaded. It would otherwise copy it to every GPU in sight."""
        return min(super().n_gpu, 1)


def _places(start: int, count: int) -> Any:
    """Row numbers alone, so that no record reaches `datasets` or its cache."""
    return Dataset.from_dict({"row": range(start, start + count)})
