"""Chooses the window, the size of each epoch and the trainer's flags, from the job's config and the user's options."""

import math
from dataclasses import dataclass

from katafleet.common.errors import InputError
from katafleet.configs import Config
from katafleet.coordinator.training.checkout import Checkout
from katafleet.coordinator.training.options import TrainOptions

MAX_EPOCH_SAMPLES = 1_000_000
"""KataGo's own size of an epoch. It bounds the training that a kill can undo."""
_MIN_BATCHES = 16
"""An epoch needs this many batches, or the weight average that is exported might not be updated in it."""
_AMPLE_BATCHES = 256
"""An epoch grows to this many batches if the rows are there, because KataGo's trainer sleeps for 8 s in each."""
_SMALL_SWA_BATCHES = 12
"""On small boards a net improves within seconds, so the exported average is of the last few dozen steps only."""
_MIN_WINDOW_BATCHES = 2
"""The trainer drops each file's last partial batch, and would wait for ever on files that have no whole one."""
_DEFAULT_WINDOW_BATCHES = 4
"""The default batch is made small enough for the first window to hold this many."""
_MAX_WINDOW_IN_MIN_ROWS = 500
_LR_SCHEDULES = {
    True: "(0,12),(3500K,8),(5200K,5),(50M,3),(200M,2)",
    False: "(0,100),(500K,30),(2M,15),(10M,8)",
}
"""Muon's learning rate by samples, on a GPU and on a CPU. The GPU's is low enough for a b10c128 to be stable."""

_OUR_FLAGS = {
    "it is chosen by --dir": ("-traindir", "-datadir", "-latestdatadir", "-exportdir"),
    "give --model-kind before the --": ("-model-kind", "-exportprefix"),
    "it is the config's dataBoardLen": ("-pos-len",),
    "give --samples-per-row before the --": (
        "-max-train-bucket-per-new-data",
        "-max-train-bucket-size",
        "-stop-when-train-bucket-limited",
        "-max-train-steps-since-last-reload",
    ),
    "give --nets or --minutes before the --": ("-max-epochs-this-instance", "-max-training-samples"),
    "each epoch gets its own data, and makes one net": (
        "-quit-if-no-data",
        "-no-repeat-files",
        "-sub-epochs",
        "-epochs-per-export",
        "-export-prob",
        "-no-export",
        "-gnorm-stats-debug",
    ),
    "every restart would undo the training so far": (
        "-always-initial-checkpoint",
        "-required-initial-checkpoint-train-steps",
    ),
}
"""The trainer's flags that `train` sets, or that would break its loop, by what the user should know instead."""
_OPTIMIZER_FLAGS = (
    *("-use-adamw", "-use-muon", "-use-normuon", "-use-aurora", "-initial-checkpoint"),
    *("-lr-scale", "-lr-scale-auto", "-lr-scale-auto2", "-lr-schedule"),
)


@dataclass(frozen=True)
class Recipe:
    """The settings of one training run."""

    model_kind: str
    data_board_len: int
    samples_per_row: float
    min_rows: int
    """The first window, and the fewest rows that are ever shuffled."""
    max_window: int
    step_samples: int
    """The samples in one step of the optimizer, over all the trainer's GPUs."""
    fixed_epoch_samples: int | None
    trainer_flags: tuple[str, ...]
    compiles: bool
    precision: str
    """The name of the torch type that the trainer's net runs in."""

    def epoch_sizes(self, window_rows: int) -> tuple[int, int]:
        """Return the fewest and the most samples in the next epoch, given the last window.

        The fewest are those that a quarter of the window earns, or the first window does.
        """
        if self.fixed_epoch_samples:
            return self.fixed_epoch_samples, self.fixed_epoch_samples
        earned = round(max(self.min_rows, window_rows / 4) * self.samples_per_row)
        fewest = max(_MIN_BATCHES * self.step_samples, min(MAX_EPOCH_SAMPLES, earned))
        return fewest, max(fewest, min(MAX_EPOCH_SAMPLES, _AMPLE_BATCHES * self.step_samples))

    def rows_for(self, samples: int) -> int:
        """Return how many new rows earn this many samples."""
        return math.ceil(samples / self.samples_per_row)


def choose_recipe(config: Config, options: TrainOptions, checkout: Checkout) -> Recipe:
    """Fill in the defaults. Raises `InputError` if the options and the trainer's flags do not fit together."""
    given, on_gpu, is_small = checkout.given, checkout.has_gpu, config.has_small_boards
    for reason, flags in _OUR_FLAGS.items():
        if clash := next((flag for flag in flags if flag in given), None):
            raise InputError(f"the trainer's flag {clash} cannot be given: {reason}")
    # A game's rows grow with its board's area, and so does the number of games that a first net needs.
    min_rows = options.min_rows or max(256, int(round(config.mean_board_area**2 * (0.75 if on_gpu else 0.2), -2)))
    max_window = options.max_window or _MAX_WINDOW_IN_MIN_ROWS * min_rows
    if max_window < min_rows:
        if options.min_rows:
            raise InputError(f"--max-window {max_window:,} is below --min-rows {min_rows:,}: raise it")
        min_rows = max_window
    gpus = str(given.get("-multi-gpus", "0")).count(",") + 1
    usual_batch = 64 if not on_gpu else 512 if is_small else 256
    batch = given.get("-batch-size", max(1, min(usual_batch, min_rows // (_DEFAULT_WINDOW_BATCHES * gpus))))
    epoch_samples = given.get("-samples-per-epoch")
    _check_sizes(batch * gpus, min_rows, epoch_samples)
    first_epoch = epoch_samples or min(MAX_EPOCH_SAMPLES, round(min_rows * options.samples_per_row))
    swa_period = _SMALL_SWA_BATCHES * batch * gpus if is_small else max(1, first_epoch // 2)

    defaults: list[tuple[bool, tuple[str, ...], str]] = [  # when, unless the user gave one of these, the flags
        (True, ("-batch-size",), f"-batch-size {batch}"),
        (True, ("-sleep-seconds-per-epoch",), "-sleep-seconds-per-epoch 0"),
        (on_gpu, ("-use-fp16", "-use-bf16", "-use-tf32-matmul"), "-use-fp16"),
        (is_small or not on_gpu, ("-no-compile",), "-no-compile"),
        (True, ("-swa-period-samples",), f"-swa-period-samples {swa_period}"),
        (is_small, ("-swa-scale",), "-swa-scale 6"),
        (is_small, _OPTIMIZER_FLAGS, f"-use-muon -no-lr-warmup -lr-schedule {_LR_SCHEDULES[on_gpu]}"),
    ]
    chosen = [
        word for when, unless, text in defaults if when and given.keys().isdisjoint(unless) for word in text.split()
    ]
    in_use = {*chosen, *given}
    return Recipe(
        model_kind=_model_kind(options.model_kind, checkout),
        data_board_len=config.output.data_board_len,
        samples_per_row=options.samples_per_row,
        min_rows=min_rows,
        max_window=max_window,
        step_samples=batch * gpus,
        fixed_epoch_samples=epoch_samples,
        trainer_flags=(*chosen, *options.trainer_flags),
        compiles="-no-compile" not in in_use,
        precision="float16" if "-use-fp16" in in_use else "bfloat16" if "-use-bf16" in in_use else "float32",
    )


def _check_sizes(step_samples: int, min_rows: int, epoch_samples: int | None) -> None:
    if not 1 <= step_samples <= min_rows / _MIN_WINDOW_BATCHES:
        raise InputError(
            f"the first window of {min_rows:,} rows must hold {_MIN_WINDOW_BATCHES} batches of {step_samples:,}: "
            "raise --min-rows, or change the trainer's -batch-size"
        )
    if epoch_samples is not None and epoch_samples < _MIN_BATCHES * step_samples:
        raise InputError(
            f"-samples-per-epoch {epoch_samples:,} must hold {_MIN_BATCHES} batches of {step_samples:,}: "
            "raise it, or lower the trainer's -batch-size"
        )


def _model_kind(kind: str | None, checkout: Checkout) -> str:
    if "-initial-checkpoint" in checkout.given:
        if kind:
            raise InputError("-initial-checkpoint decides the kind of net: leave out --model-kind")
        return "net"  # the trainer then uses the kind only in the nets' names
    kind = kind or ("b6c96" if checkout.has_gpu else "b2c16")
    if "-meta" in kind:
        raise InputError(f"--model-kind {kind} needs SGF metadata, which selfplay has none of: leave out -meta")
    return kind
