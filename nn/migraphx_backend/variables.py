"""The environment variables that MIGraphX compiles under.

Releases up to 7.2 read one variable for each setting. Later ones read the layout and the tuning file from the JSON in
`MIGRAPHX_GPU_OPTIONS`. Each ignores the other form, so both are set.
"""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from katafleet.common.errors import InputError
from katafleet.configs.schema.evaluator import EvaluatorConfig

_OPTIONS, _OPERATORS = "MIGRAPHX_GPU_OPTIONS", "MIGRAPHX_MLIR_USE_SPECIFIC_OPS"
_RELEVANT = re.compile(r"MIGRAPHX_|MIOPEN_|HSA_OVERRIDE")
_NO_EFFECT_ON_PROGRAM = re.compile(
    r"MIGRAPHX_(PROBLEM_CACHE|GPU_COMPILE_PARALLEL|PATH|TRACE_\w+)"
    r"|MIOPEN_(USER_DB_PATH|CUSTOM_CACHE_DIR|DISABLE_CACHE|LOG_\w+|ENABLE_LOGGING\w*)"
)
"""Variables for caches, logs and threads. Some sites give each job its own values, which must not force a compile."""
_TRUE = ("1", "enable", "enabled", "yes", "true")
"""The values that MIGraphX treats as true."""
_CONVOLUTIONS = {True: ["~convolution", "~fused_convolution"], False: ["convolution", "fused_convolution"]}
_STRING_OR_BARE_WORD = re.compile(r'"(?:\\.|[^"\\])*"|\b(?!(?:true|false|null)\b)([A-Za-z][\w.+]*)')


def compile_variables(config: EvaluatorConfig, environ: Mapping[str, str], device: str) -> dict[str, str]:
    """Return every variable that affects a compiled program: the user's, overridden by the config's.

    `device` is the GPU's name, which includes its architecture.
    """
    variables = {
        name: value
        for name, value in environ.items()
        if _RELEVANT.match(name) and not _NO_EFFECT_ON_PROGRAM.fullmatch(name)
    }
    options = _gpu_options(environ) | {"convolution_layout": _layout(config, environ)}
    options.pop("problem_cache_files", None)
    variables[_OPTIONS] = json.dumps(options, sort_keys=True)
    variables["MIGRAPHX_ENABLE_NHWC"] = str(int(channels_last(config, environ)))
    if operators := _mlir_operators(config, environ, device):
        variables[_OPERATORS] = ",".join(operators)
    return variables


def with_tuning_file(variables: Mapping[str, str], environ: Mapping[str, str], path: Path) -> dict[str, str]:
    """Return `compile_variables`' result, with `path` as a file that tuning results are read from and saved to."""
    files = [str(path), *_gpu_options(environ).get("problem_cache_files", ())]
    options = json.dumps(_gpu_options(variables) | {"problem_cache_files": files})
    return {**variables, "MIGRAPHX_PROBLEM_CACHE": str(path), _OPTIONS: options}


def channels_last(config: EvaluatorConfig, environ: Mapping[str, str]) -> bool:
    """True if MIGraphX will be told to lay convolutions out as NHWC."""
    return _layout(config, environ) == "channels_last"


def _layout(config: EvaluatorConfig, environ: Mapping[str, str]) -> str:
    """Return the convolutions' layout. It is always given, since the filters are stored in its order."""
    wanted = config.migraphx_channels_last
    if wanted is None:
        if given := _gpu_options(environ).get("convolution_layout"):
            return str(given)
        wanted = environ.get("MIGRAPHX_ENABLE_NHWC") in _TRUE
    return "channels_last" if wanted else "channels_first"


def _mlir_operators(config: EvaluatorConfig, environ: Mapping[str, str], device: str) -> list[str]:
    """Return the operators that rocMLIR is asked to take or, with `~` or `!`, to leave."""
    operators = list(filter(None, environ.get(_OPERATORS, "").split(",")))
    if config.migraphx_winograd is not None:
        operators = [each for each in operators if "convolution" not in each] + _CONVOLUTIONS[config.migraphx_winograd]
    # Releases up to 7.2 fuse attention unasked only on gfx94x.
    if "gfx95" in device and "attention" not in (each.lstrip("~!") for each in operators):
        operators.append("attention")
    return operators


def _gpu_options(environ: Mapping[str, str]) -> dict[str, Any]:
    """Parse `MIGRAPHX_GPU_OPTIONS`, which is JSON in which a word needs no quotes."""
    text = _STRING_OR_BARE_WORD.sub(lambda it: f'"{it[1]}"' if it[1] else it[0], environ.get(_OPTIONS) or "{}")
    try:
        options = json.loads(text)
    except (ValueError, RecursionError):
        options = None
    if not isinstance(options, dict) or not isinstance(options.get("problem_cache_files", []), list):
        raise InputError(
            f"{_OPTIONS} cannot be read: unset it, or give a JSON object, such as "
            '{"convolution_layout": "channels_last", "problem_cache_files": ["tuned.json"]}'
        )
    return options
