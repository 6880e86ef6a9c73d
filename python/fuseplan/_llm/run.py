"""`llm`: checks its arguments, and works out each point."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cache
from typing import Any, overload

from fuseplan._core.checks import as_list, whole_between
from fuseplan._core.chip.chip import Chip
from fuseplan._core.chip.links import exchange_us
from fuseplan._core.chip.mapping import ChipLike
from fuseplan._core.errors import FuseplanError, FuseplanWarning
from fuseplan._core.keys import _first_frame_outside
from fuseplan._core.units import with_unit
from fuseplan._core.wording import counted
from fuseplan._llm.memory import Footprint, Ledger
from fuseplan._llm.model import Model
from fuseplan._llm.parts import Tokens, parts_of
from fuseplan._llm.quantization import with_widths
from fuseplan._llm.result import LlmResult, LlmTable
from fuseplan._llm.serving import served, stage_of
from fuseplan._llm.source import Config, load_model
from fuseplan._llm.steps import Mapper
from fuseplan._studies.grid import grouped
from fuseplan._studies.study import search_limits

_MOST, _MOST_STAGES = 2**24, 64

_Counts = int | Sequence[int]


@overload
def llm(
    config: Config,
    chip: ChipLike,
    batch: int = ...,
    prompt: int = ...,
    generate: int = ...,
    chips: int = ...,
    *widths: int | None,
    **options: Any,
) -> LlmResult: ...
@overload
def llm(
    config: Config,
    chip: ChipLike,
    batch: _Counts = ...,
    prompt: int = ...,
    generate: int = ...,
    chips: _Counts = ...,
    *widths: int | None,
    **options: Any,
) -> LlmTable: ...
def llm(  # type: ignore[misc]
    config: Config,
    chip: ChipLike,
    batch: _Counts = 1,
    prompt: int = 1024,
    generate: int = 256,
    chips: _Counts = 1,
    weight_bits: int | None = None,
    activation_bits: int | None = None,
    cache_bits: int | None = None,
    *,
    stages: int = 1,
    time_limit: float | None = None,
    iterations: int | None = None,
    seed: int = 0,
    threads: int | None = None,
    progress: Callable[[int, int], object] | None = None,
) -> LlmResult | LlmTable:
    """How fast `chips` serve a language model to `batch` concurrent users.

    `config` is a Hugging Face `config.json` as a path or a dict, or a model's name on the hub. Each
    request has `prompt` tokens, and its answer `generate`. The chips form a pipeline of `stages`,
    and those of a stage share each of its layers.

    The widths replace the config's own: `weight_bits` of every matrix, `activation_bits` of what
    those multiply, with a scale for each token, and `cache_bits`, which follows `activation_bits`
    unless it is given.

    The limits are `solve`'s, for each distinct part of a step. With neither, a part gets a number
    of iterations for each op, so that a run repeats.

    Raises `NoMappingError` if the model and its caches do not fit. With a list for `batch` or
    `chips`, the result is a table in which such a point is `out_of_dram`. `progress` then gets how
    many points are finished, and of how many.
    """
    stages = whole_between(stages, "stages", most=_MOST_STAGES)
    chip, batches, counts = Chip.load(chip), _counts(batch, "batch"), _counts(chips, "chips")
    prompt = whole_between(prompt, "prompt", most=_MOST)
    generate = whole_between(generate, "generate", most=_MOST)
    mapper = Mapper(chip, search_limits(time_limit, iterations, seed) | {"threads": threads})
    model = with_widths(
        load_model(config), chip.float_bits, weight_bits, activation_bits, cache_bits
    )
    if stages > len(model.layers):
        raise FuseplanError(
            f"stages is {stages}, but the model has {counted(len(model.layers), 'layer')}"
        )
    for count in counts:
        if count % stages:
            raise FuseplanError(f"{counted(count, 'chip')} cannot form {stages} equal stages")
        if count > 1:
            exchange_us(chip, 0)
    shares = [model.sharded(count // stages) for count in counts]
    if model.context and prompt + generate > model.context:
        message = (
            f"a request has {prompt + generate:,} tokens; the model was made for {model.context:,}"
        )
        warnings.warn(message, FuseplanWarning, stacklevel=_first_frame_outside())

    ledger = cache(lambda share: Ledger(share, chip))
    whole, points = ledger(model).footprint(list(parts_of(model)), 1), []
    for share in shares:
        runs = grouped(parts_of(share), lambda x: stage_of(x, len(model.layers), stages))
        kept = [ledger(share).footprint(run, prompt + generate) for run in runs]
        for users in batches:
            asked = share.shards * stages, stages, users, prompt, generate
            blank = LlmResult(*asked, whole.parameters, whole.cache_bytes, 0, 0, 0, None)
            points.append(_point(blank, share, kept, chip.dram_capacity_bytes, mapper))
            if progress:
                progress(len(points), len(shares) * len(batches))
    if not _is_list(batch) and not _is_list(chips):
        points[0]._mapped()
        return points[0]
    notes = (point._approximated() for point in points if point.status == "ok")
    return LlmTable(tuple(points), approximated_ops={k: x for n in notes for k, x in n.items()})


def _is_list(value: object) -> bool:
    return (
        isinstance(value, Iterable) and not isinstance(value, str) and getattr(value, "ndim", 1) > 0
    )


def _counts(given: object, name: str) -> list[int]:
    if not (values := as_list(given, name) if _is_list(given) else [given]):
        raise FuseplanError(f"{name} is empty")
    return list(dict.fromkeys(whole_between(x, name, most=_MOST) for x in values))


def _point(
    point: LlmResult, model: Model, kept: Sequence[Footprint], capacity: int | None, mapper: Mapper
) -> LlmResult:
    """`kept` is what a chip of each stage keeps."""
    users, prompt, steps = point.batch, point.prompt, point.generate - 1
    # Where not even one user fits, the prompt may be too long to be worth mapping.
    if (point := _with_memory(point, kept, 0, capacity)).largest_batch == 0:
        return point
    prefill = mapper.step(model, Tokens(1, prompt, 0))
    if (point := _with_memory(point, kept, prefill._activation_bytes(), capacity))._steps:
        return point

    # A microbatch for each stage keeps them all busy.
    decode = mapper.step(model, Tokens(-(-users // point.stages), 1, prompt + steps // 2))
    microbatches = -(-users // decode.batch)
    times = served(prefill, decode, point.stages, microbatches, Fraction(steps, users))
    # The prefill gives the first token, and the others' fall between the rest.
    others = (users - 1) * times.interruption
    request_us, tokens = times.prefill + steps * times.round + others, users * point.generate
    joules = users * (prefill._joules() + steps * decode._joules() / decode.batch)
    joules += point.chips * decode.parts[0].mapping.chip.leakage_mw * request_us / 1e9
    return replace(
        point,
        ttft_ms=times.prefill / 1e3,
        tpot_ms=(times.round + others / max(steps, 1)) / 1e3,
        decode_ms=times.round / 1e3,
        tokens_per_second=tokens / request_us * 1e6,
        joules_per_token=None if decode.parts[0].cost.energy_uj is None else joules / tokens,
        _steps=(prefill, decode),
    )


def _with_memory(
    point: LlmResult, kept: Sequence[Footprint], activations: int, capacity: int | None
) -> LlmResult:
    _, weights, caches = max(kept, key=lambda x: x.weight_bytes + point.batch * x.cache_bytes)
    point = replace(
        point, weight_bytes=weights, cache_bytes=point.batch * caches, activation_bytes=activations
    )
    if capacity is None:
        return point
    most = min(max(capacity - activations - x.weight_bytes, 0) // x.cache_bytes for x in kept)
    sizes = {"weights": weights, "caches": point.cache_bytes, "activations": activations}
    shares = ", ".join(f"{with_unit(size, 'B')} of {what}" for what, size in sizes.items() if size)
    fault = (
        f"a batch of {point.batch:,} does not fit {counted(point.chips, 'chip')}: a chip needs "
        f"{with_unit(point.memory_bytes, 'B')} ({shares}) and has "
        f"{with_unit(capacity, 'B')} of DRAM; "
        + (f"the largest batch that fits is {most:,}" if most else "try more chips or fewer bits")
    )
    return replace(point, largest_batch=most, _steps=fault if point.batch > most else "")
