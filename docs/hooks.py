"""Adds to the site what is written elsewhere: docstrings, `--help`, the scripts and the changelog.

MkDocs calls these functions. The written pages link to files of the repository, so that they also
read on GitHub, and here those links are turned to the site's copies.
"""

import contextlib
import inspect
import io
import os
import pkgutil
import re
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

from mkdocs.structure.files import File, Files

from fuseplan._cli import commands, main

ROOT = Path(__file__).resolve().parent.parent


def public_modules(name: str = "fuseplan") -> Iterator[ModuleType]:
    yield (module := import_module(name))
    for found in pkgutil.iter_modules(getattr(module, "__path__", [])):
        if not found.name.startswith("_"):
            yield from public_modules(f"{name}.{found.name}")


def module_page(module: ModuleType) -> str:
    """Names load lazily, so they are listed here and mkdocstrings is sent to each one's home."""
    own = [x for x, y in vars(module).items() if getattr(y, "__module__", "") == module.__name__]
    about = "\n\n".join(x for x in (module.__doc__ or "").split("\n\n") if "__init__" not in x)
    parts = [f"# {module.__name__}", about]
    for name in sorted(getattr(module, "__all__", own), key=str.casefold):
        value = getattr(module, name)
        if name.startswith("_") or inspect.ismodule(value):
            continue
        if callable(value) and value.__module__.startswith("fuseplan"):
            parts.append(f"::: {value.__module__}.{value.__name__}")
        else:
            parts.append(f"## {name}\n\n```python\n{name} = {value!r}\n```")
    return "\n\n".join(parts)


def commands_page() -> str:
    names = [found.name.rstrip("_") for found in pkgutil.iter_modules(commands.__path__)]
    parts = ["# Commands"]
    for words in [], *([name] for name in names):
        with (
            mock.patch.dict(os.environ, COLUMNS="100", NO_COLOR="1"),
            contextlib.redirect_stdout(io.StringIO()) as printed,
            contextlib.suppress(SystemExit),
        ):
            main([*words, "--help"])
        parts.append(f"## {' '.join(['fuseplan', *words])}\n\n```text\n{printed.getvalue()}```")
    return "\n\n".join(parts)


def scripts_page() -> str:
    parts = ["# Example scripts", "These are in `examples/` of the repository."]
    for path in sorted(ROOT.glob("examples/*.py")):
        parts.append(f"## {path.stem}\n\n```python\n{path.read_text(encoding='utf-8')}```")
    return "\n\n".join(parts)


def on_files(files: Files, config: Any) -> Files:
    pages = {
        "commands": commands_page(),
        **{module.__name__: module_page(module) for module in public_modules()},
        "scripts": scripts_page(),
        "changelog": (ROOT / "CHANGELOG.md")
        .read_text(encoding="utf-8")
        .replace("](docs/", "](../"),
    }
    for name, text in pages.items():
        files.append(File.generated(config, f"reference/{name}.md", content=text))
    config.nav.append({"Reference": [f"reference/{name}.md" for name in pages]})
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    markdown = re.sub(r"\.\./examples/(\w+)\.py\)", r"reference/scripts.md#\1)", markdown)
    return markdown.replace("../CHANGELOG.md)", "reference/changelog.md)")
