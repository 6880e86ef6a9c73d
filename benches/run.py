"""Runs the benchmarks, and writes the manual's page of figures.

A benchmark is a script that prints Markdown. Its docstring gives its section's title and method.
Each runs in a process of its own, so that no cache or peak of memory carries over, and replaces
only its own section. One that fails or is skipped leaves its section as it was.
"""

import argparse
import ast
import datetime
import os
import platform
import re
import subprocess
import sys
import time
from pathlib import Path

import fuseplan as fp
from common import ROOT, SKIPPED, SMOKE
from fuseplan._core.files import write_atomically

PAGE = ROOT / "docs" / "benchmarks.md"
CHAPTERS = {
    "The chip model": """chip_mapper chip_cores chip_scaling chip_cost chip_traffic chip_evidence
        chip_gpus chip_sizing chip_waves chip_choosing chip_catch_rate onnx_import llm_serving""",
    "Compiled code": "compiled host_evidence",
    "The contest model": """simulator solver solver_generated lower_bound large_graphs
        awkward_graphs explain catch_rate""",
    "Search loops": """map_space builder genomes editor search_quality environment text_tasks
        threads""",
    "Pipelines": "pipeline",
    "Beside accelforge": "accelforge_agreement accelforge_mapper accelforge_cores",
}
NAMES = " ".join(CHAPTERS.values()).split()
ONLY_BY_NAME = CHAPTERS["Beside accelforge"].split()
"""They install their peer, and take as long as all the others together."""

PREFACE = """\
<!-- benches/run.py writes this page. To change a method's text, edit its script's docstring. -->

# Benchmarks

`make bench` measures these on a release build and writes this page. `make bench BENCHES="solver
editor"` renews only the sections named. Most read the contest's problems, whole networks or
measurements from `../shared`, which is not part of the repository. Work on one thread is timed in
CPU time, as the best of several rounds, unless its section says otherwise.
"""


def machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    text = cpuinfo.read_text() if cpuinfo.exists() else ""
    model, vectors = re.search(r"model name\s*: (.*)", text), " with AVX-512" * ("avx512f" in text)
    return (
        f"fuseplan {fp.__version__}, Python {platform.python_version()}, "
        f"{model[1] if model else platform.machine()}{vectors}, {os.cpu_count()} cores"
    )


def script(name: str) -> Path:
    return ROOT / "benches" / f"{name}.py"


def results_in(page: str) -> dict[str, str]:
    return dict(re.findall(r"(?s)<!-- (\w+) -->\n\n(.*?)\n\n<!-- end -->", page))


def page_of(results: dict[str, str]) -> str:
    parts = [PREFACE.strip()]
    for chapter, names in CHAPTERS.items():
        parts.append(f"## {chapter}")
        for name in names.split():
            method = ast.get_docstring(ast.parse(script(name).read_text(encoding="utf-8")))
            title, _, method = (method or "").partition("\n\n")
            parts += [f"### {title.removesuffix('.')}", method]
            if name in results:
                parts += [f"<!-- {name} -->", results[name], "<!-- end -->"]
            else:
                parts.append(f"*Not measured here yet: `make bench BENCHES={name}`.*")
    return "\n\n".join(parts) + "\n"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(NAMES)}")
    parser.add_argument("--smoke", action="store_true", help="try them at a tiny scale")
    parser.add_argument("--no-run", action="store_true", help="renew only the page's text")
    parser.add_argument("--page", type=Path, help="default: the manual's; with --smoke, none")
    args = parser.parse_args()
    if unknown := set(args.names) - set(NAMES):
        parser.error(f"there is no benchmark {min(unknown)}; there are {', '.join(NAMES)}")

    page = args.page or (None if args.smoke else PAGE)
    results = results_in(page.read_text(encoding="utf-8")) if page and page.exists() else {}
    environment = os.environ | {"PYTHONUTF8": "1"} | ({SMOKE: "1"} if args.smoke else {})
    chosen, failed = args.names or [name for name in NAMES if name not in ONLY_BY_NAME], []
    for name in [] if args.no_run else chosen:
        print(f"== {name}", flush=True)
        start, command = time.perf_counter(), [sys.executable, script(name)]
        done = subprocess.run(command, stdout=subprocess.PIPE, encoding="utf-8", env=environment)
        print(f"{done.stdout}({time.perf_counter() - start:.0f} s)", flush=True)
        if done.returncode == 0:
            scale = "At a tiny scale: " if args.smoke else ""
            source = f"*{scale}`benches/{name}.py`, {datetime.date.today()}; {machine()}.*"
            results[name] = f"{done.stdout.strip()}\n\n{source}"
            if page:  # Now, so that Ctrl-C loses no finished section.
                write_atomically(page, page_of(results))
        elif done.returncode != SKIPPED:
            failed.append(name)
    if page:
        write_atomically(page, page_of(results))
    if failed:
        print(f"failed: {', '.join(failed)}", file=sys.stderr)
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
