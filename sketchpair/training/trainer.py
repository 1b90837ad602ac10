"""`train`, and the training loop that every method shares."""

import ctypes
import logging
import math
import platform
import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from .. import progress
from ..errors import InvalidArgumentError, OutputExistsError, TrainingError, import_optional
from ..io.storage import PathLike, compute_digest
from ..models.descriptor_extraction import compute_strokes_digest
from ..models.encoders.encoder import Encoder
from ..models.encoders.network import to_network_input
from ..models.pretrained import download_imagenet_weights
from ..runtime.backend import Backend
from .batches import BatchDataset, load_batches
from .checkpoint import Checkpoint, check_same_categories, lock_output_directory
from .data import TrainingData, TrainingInputs
from .distributed import DistributedContext
from .fine_tuning import derive_fine_tuning_recipe, load_initial_weights, merge_training_records
from .methods import get_method_class
from .methods.base import Method
from .optimizers import compute_learning_rate, create_optimizer
from .recipe import Recipe, read_overrides
from .validation import prepare_evaluation_network, save_encoder, validate_model

if TYPE_CHECKING:
    from ..runs.run import Run

logger = logging.getLogger(__name__)

_VALIDATIONS_PER_RUN = 4
_MIN_VALIDATION_INTERVAL_STEPS = 200
_LOSS_LOG_INTERVAL_STEPS = 10
_CHECKPOINT_INTERVAL_SECONDS = 30
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
_MALLOC_THRESHOLD_BYTES = 1 << 30


def train(
    method: str,
    out: PathLike,
    recipe: PathLike = "small",
    sketches: PathLike | TrainingData | None = None,
    device: str = "auto",
    max_minutes: float | None = None,
    *,
    init: PathLike | None = None,
    run: "PathLike | Run | None" = None,  # noqa: UP037 - inspect.signature would look Run up
    min_quality: float | None = None,
    **changes: Any,
) -> Encoder:
    """Train an encoder into `out`, or resume from the checkpoint there.

    torch's random state, thread count, flags and current CUDA device are the same after the call as before it. Under
    torchrun, call `torch.cuda.set_device` before using the returned encoder, or every process runs it on GPU 0.

    Args:
        method: The name of a training method: a key of `methods.METHODS`.
        out: The encoder's directory.
        recipe: The name of one of the method's recipes, or a TOML file of overrides. The file's `base` names the
            recipe that they apply to, by default "small".
        sketches: A file or directory of training sketches. The default is Quick, Draw!. For `sbir` they are unpaired
            sketches like the queries, and the default is the run's own gallery.
        device: "auto", "cpu" or "cuda".
        max_minutes: Stop after this long, with a usable encoder. The same call resumes.
        init: An encoder to fine-tune: a name, a directory or a Hub id.
        run: The run whose pairs `sbir` trains on.
        min_quality: Pairs of `run` whose `quality` is lower are omitted, unless the review accepted or corrected their
            object. From 0 to 1. The default is DEFAULT_MIN_QUALITY.
        **changes: Further overrides of the fields of `Recipe` and `Architecture`.

    Returns:
        The encoder, loaded from `out`.

    Raises:
        InvalidArgumentError: If an argument or a recipe setting is invalid, or would be ignored.
        InvalidInputError: If the sketches are unreadable, or too few.
        RunMismatchError: If `run` has too few usable photos.
        OutputExistsError: If `out` holds other files, `init`, an encoder without a checkpoint, or a checkpoint with
            other settings or data. `out` is then unchanged.
        CorruptDataError: If the checkpoint in `out` is damaged.
        RunLockedError: If another process is training in `out`.
        TrainingError: If the loss is not finite, or the features collapse.
    """
    method_class, output_directory = get_method_class(method), Path(out)
    initial_name = init or method_class.default_init
    initial_encoder = Encoder.load(initial_name, device) if initial_name else None
    initial_weights_path = initial_encoder.weights_path if initial_encoder else None
    if initial_weights_path and initial_weights_path.parent.resolve() == output_directory.resolve():
        raise OutputExistsError(f"Training in {out} would overwrite the `init` encoder. Choose another `out`.")
    resolved_recipe = _resolve_recipe(method, recipe, changes, initial_encoder)
    backend = Backend(device)
    context = DistributedContext(backend.uses_cuda)
    with context.isolate_global_state():
        with lock_output_directory(output_directory) if context.is_main_process else nullcontext():
            if resolved_recipe.pretrained:
                download_imagenet_weights(resolved_recipe.architecture.backbone)
            inputs = TrainingInputs(sketches, run, min_quality, initial_encoder)
            data = method_class.load_data(resolved_recipe, inputs, backend)
            _raise_malloc_thresholds()
            trainer = _Trainer(method, resolved_recipe, data, initial_encoder, context, output_directory)
            trainer.restore_checkpoint()
            trainer.run_steps(max_minutes)
            trainer.save_encoder()
        context.wait_at_barrier()
    return Encoder.load(output_directory, device)


def _resolve_recipe(
    method: str, recipe: PathLike, overrides: Mapping[str, Any], initial_encoder: Encoder | None
) -> Recipe:
    """Return the named recipe with a file's overrides, then `overrides`, then the architecture of `initial_encoder`."""
    method_class = get_method_class(method)
    base_name, file_overrides = str(recipe), {}
    if recipe not in method_class.recipes and Path(recipe).is_file():
        file_overrides = read_overrides(Path(recipe))
        base_name = str(file_overrides.pop("base", "small"))
    if base_name not in method_class.recipes:
        raise InvalidArgumentError(
            f"`recipe` must be {', '.join(method_class.recipes)} or a TOML file based on one, got {base_name!r}."
        )
    base_recipe = method_class.recipes[base_name]
    resolved_recipe = base_recipe.apply_overrides({**file_overrides, **overrides})
    resolved_recipe.check_overrides_apply(base_recipe, method_class.recipe_fields)
    if initial_encoder is None:
        return resolved_recipe
    return derive_fine_tuning_recipe(method, initial_encoder, resolved_recipe, base_recipe)


class _Trainer:
    """The model, optimizer and checkpoint of one call to `train`. Every process calls each method."""

    def __init__(
        self,
        method: str,
        recipe: Recipe,
        data: TrainingData,
        initial_encoder: Encoder | None,
        context: DistributedContext,
        directory: Path,
    ) -> None:
        self._method = method
        self._recipe = recipe
        self._data = data
        self._initial_encoder = initial_encoder
        self._context = context
        self._directory = directory
        context.set_seed(recipe.seed)
        self._model: Method = get_method_class(method)(recipe, data)
        if initial_encoder is not None:
            load_initial_weights(self._model.net, initial_encoder)
            self._model.on_initial_weights_loaded()
        self._model.to(context.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._optimizer = create_optimizer(self._model, recipe)
        components = {"model": self._model, "optimiser": self._optimizer, "scaler": context.gradient_scaler}
        self._checkpoint = Checkpoint(directory, self._compute_identity(), components)

    def restore_checkpoint(self) -> None:
        """Resume from the directory's checkpoint, if it has one. Raise if its content belongs to another run."""
        self._checkpoint.restore()
        initial_categories = self._initial_encoder.categories if self._initial_encoder else ()
        check_same_categories(self._directory, {*self._data.categories, *initial_categories})

    def run_steps(self, max_minutes: float | None) -> None:
        """Train from the checkpoint's step to the recipe's last, or until `max_minutes` have passed."""
        model, recipe, context, checkpoint = self._model, self._recipe, self._context, self._checkpoint
        parallel_model = context.wrap_model(model)
        batches = BatchDataset(
            self._data.train, model.render_views, recipe, context.rank, context.process_count, model.batch_strata
        )
        example_views, _ = batches[0]
        worker_count = context.get_loader_worker_count(example_views.nbytes)
        steps = range(checkpoint.step, recipe.steps)
        validation_interval = max(recipe.steps // _VALIDATIONS_PER_RUN, _MIN_VALIDATION_INTERVAL_STEPS)
        with (
            context.enable_cudnn_benchmark(),
            self._open_summary_writer() as summary_writer,
            progress.track_progress("Training", len(steps)) as advance,
            closing(load_batches(batches, steps, worker_count, pin_memory=context.uses_cuda)) as loader,
        ):
            deadline = time.monotonic() + 60 * (math.inf if max_minutes is None else max_minutes)
            for step, batch in zip(steps, loader):
                loss = self._run_step(parallel_model, step, batch)
                checkpoint.step = step + 1
                if summary_writer and (step == 0 or checkpoint.step % _LOSS_LOG_INTERVAL_STEPS == 0):
                    summary_writer.add_scalar("loss", loss, checkpoint.step)
                has_timed_out = context.reduce_mean(time.monotonic() > deadline) > 0  # in any process
                is_last_step = has_timed_out or checkpoint.step == recipe.steps
                if is_last_step or checkpoint.step % validation_interval == 0:
                    metrics = validate_model(model, self._data, checkpoint.step)
                    if context.is_main_process:
                        self._log_metrics(loss, metrics, summary_writer)
                is_save_due = is_last_step or checkpoint.seconds_since_save > _CHECKPOINT_INTERVAL_SECONDS
                if is_save_due and context.is_main_process:
                    checkpoint.save()
                if has_timed_out:
                    break
                advance(1)

    def save_encoder(self) -> None:
        """Write the encoder, with a record of its training."""
        net = prepare_evaluation_network(self._model, self._data, self._checkpoint.step)
        if not self._context.is_main_process:
            return
        training_record = {
            "method": self._method,
            "recipe": self._recipe.to_flat_dict(),
            "uses_labels": self._model.uses_labels,
            "steps_done": self._checkpoint.step,
            "seconds": round(self._checkpoint.elapsed_seconds),
            "hardware": self._context.describe_hardware(),
            "sketches": len(self._data.train),
            "sources": sorted({sketch.source for sketch in self._data.train}),
            "categories": self._data.categories,
            **self._model.describe_training(),
        }
        if self._initial_encoder is not None:
            training_record = merge_training_records(self._initial_encoder, training_record)
        save_encoder(self._model, net, self._data, training_record, self._directory)

    def _run_step(self, parallel_model: nn.Module, step: int, batch: Sequence[Tensor]) -> float:
        """Take one optimizer step, and return the loss, averaged over the processes."""
        context, recipe = self._context, self._recipe
        # Seeding every step makes a resumed run equal an uninterrupted one, with no random state in the checkpoint.
        context.set_seed(hash((recipe.seed, step, context.rank)) % 2**32)
        with torch.no_grad():
            self._model.on_step_start(step)
        for group in self._optimizer.param_groups:
            group["lr"] = compute_learning_rate(recipe, step)
        views, indices = (tensor.to(context.device, non_blocking=True) for tensor in batch)
        with context.enable_autocast():
            loss = parallel_model([to_network_input(view) for view in views], indices)
        mean_loss = context.reduce_mean(loss)
        if not math.isfinite(mean_loss):
            raise TrainingError(f"The loss is {mean_loss} at step {step + 1}. Lower `learning_rate`.")
        context.gradient_scaler.scale(loss).backward()
        context.gradient_scaler.step(self._optimizer)
        context.gradient_scaler.update()
        self._optimizer.zero_grad()
        return mean_loss

    def _compute_identity(self) -> dict[str, Any]:
        """Return what a resumed run must share. The keys are stored, and an error message quotes them."""
        sketches = self._data.train
        return self._recipe.to_flat_dict() | {
            "method": self._method,
            "processes": self._context.process_count,
            "init": self._initial_encoder.fingerprint if self._initial_encoder else None,
            "sketches": compute_digest([(sketch.id, len(sketch.points)) for sketch in sketches]),
            "labels": compute_digest([sketch.category for sketch in sketches]),
            "strokes": compute_strokes_digest(self._model.get_source_sketches(self._data)),
        }

    def _open_summary_writer(self) -> AbstractContextManager[Any]:
        """Return a context that gives a TensorBoard writer in the main process, and None in the others."""
        tensorboard = import_optional("torch.utils.tensorboard", "train")
        if not self._context.is_main_process:
            return nullcontext()
        return tensorboard.SummaryWriter(self._directory / "curves", purge_step=self._checkpoint.step + 1)

    def _log_metrics(self, loss: float, metrics: Mapping[str, float], summary_writer: Any) -> None:
        step = self._checkpoint.step
        for name, value in metrics.items():
            summary_writer.add_scalar(f"validation/{name}", value, step)
        metric_list = ", ".join(f"{name} {value:.3f}" for name, value in metrics.items())
        logger.info("Step %d of %d: loss %.3f, validation %s", step, self._recipe.steps, loss, metric_list)


def _raise_malloc_thresholds() -> None:
    """Stop glibc from returning large tensors to the kernel after every step, since faulting them in again is slow.

    This setting outlasts the call: glibc can neither report the thresholds nor resume adjusting them itself.
    """
    if platform.libc_ver()[0] == "glibc":
        for parameter in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(parameter, _MALLOC_THRESHOLD_BYTES)
