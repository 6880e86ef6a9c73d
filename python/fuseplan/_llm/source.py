"""A config from a dict, a file, a model's folder or the Hugging Face hub."""

import contextlib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fuseplan._core.checks import shown
from fuseplan._core.errors import FuseplanError
from fuseplan._core.extras import require
from fuseplan._core.files import StrPath, read_json_as
from fuseplan._llm.families import read_model
from fuseplan._llm.keys import Keys
from fuseplan._llm.model import Model
from fuseplan._llm.quantization import quantized

Config = StrPath | Mapping[str, Any]

_FILE = "config.json"
# NVIDIA's Model Optimizer may tell of its work only here.
_BESIDE = "hf_quant_config.json"
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*(?<!\.json)", re.ASCII | re.IGNORECASE)


def load_model(config: Config) -> Model:
    if isinstance(config, Mapping):
        return read_model(config)
    if not isinstance(config, str | os.PathLike):
        raise FuseplanError(f"the config is {shown(config)}; it must be a path, a dict or a name")
    path = os.fspath(config)
    if os.path.isdir(path):
        path = os.path.join(path, _FILE)
    elif isinstance(config, str) and not os.path.exists(path) and _HUB_NAME.fullmatch(path):
        path = _downloaded(path)
    model, beside = read_json_as(path, read_model, FuseplanError), Path(path).with_name(_BESIDE)
    if Path(path).name != _FILE or not beside.exists():
        return model
    return read_json_as(beside, lambda x: quantized(model, _settings(Keys(x))), FuseplanError)


def _settings(keys: Keys) -> Keys:
    return keys.object("quantization") or keys


def _downloaded(name: str) -> str:
    feature = f"there is no file {name}, and looking for that name on the hub"
    hub = require("huggingface_hub", extra="hub", feature=feature)
    try:
        path = str(hub.hf_hub_download(name, _FILE))
        with contextlib.suppress(hub.utils.EntryNotFoundError):
            hub.hf_hub_download(name, _BESIDE)
        return path
    # Its errors have no common base, and differ with its HTTP client.
    except Exception as error:
        why = " ".join(str(error).split()) or type(error).__name__
        raise FuseplanError(
            f"{name} is no file, and the hub gave no {_FILE} for it: {why}"
        ) from error
