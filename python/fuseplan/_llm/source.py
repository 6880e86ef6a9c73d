"""A config from a dict, a file, a model's folder or the Hugging Face hub."""

import os
import re
from collections.abc import Mapping
from functools import partial
from http import HTTPStatus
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
    folder, file = os.path.split(path)
    if file != _FILE or not os.path.lexists(beside := os.path.join(folder, _BESIDE)):
        return read_json_as(path, read_model, FuseplanError)
    model = read_json_as(path, partial(read_model, with_quantization=False), FuseplanError)
    return read_json_as(beside, lambda x: quantized(model, _settings(Keys(x))), FuseplanError)


def _settings(keys: Keys) -> Keys:
    return keys.object("quantization") or keys


def _downloaded(name: str) -> str:
    feature = f"there is no file {name}, and looking for that name on the hub"
    hub = require("huggingface_hub", extra="hub", feature=feature)
    try:
        path = str(hub.hf_hub_download(name, _FILE))
    # Its errors have no common base, and differ with its HTTP client.
    except Exception as error:
        raise FuseplanError(
            f"{name} is no file, and the hub gave no {_FILE} for it: {_reason(error)}"
        ) from error
    try:
        hub.hf_hub_download(name, _BESIDE)
    except Exception as error:
        # A mirror's 404 comes within an error that says that the hub could not be reached.
        response = getattr(error.__cause__ or error, "response", None)
        is_absent = getattr(response, "status_code", None) == HTTPStatus.NOT_FOUND
        # The cache remembers that a file is absent.
        if not is_absent and hub.try_to_load_from_cache(name, _BESIDE) is None:
            raise FuseplanError(
                f"the hub did not say whether {name} has an {_BESIDE}, which would change its "
                f"widths; if it has none, give the path {path}. The cause: {_reason(error)}"
            ) from error
    return path


def _reason(error: Exception) -> str:
    return " ".join(str(error).split()) or type(error).__name__
