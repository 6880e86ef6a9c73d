"""Self-attention, with grouped queries or with a latent cache."""

from collections.abc import Sequence

from fuseplan._core.checks import real_between, whole_between
from fuseplan._core.chip.errors import WorkloadError
from fuseplan._core.chip.expressions import Index
from fuseplan._core.chip.workload import WorkloadBuilder
from fuseplan.chip.blocks._writing import (
    Format,
    Taken,
    checked_flag,
    checked_size,
    computed,
    element,
    format_of,
    narrowed,
    normalised,
    one_block,
    project,
    rows_of,
)

_EPSILON = 1e-6


def attention(
    builder: WorkloadBuilder,
    x: str,
    heads: int,
    *,
    kv_heads: int | None = None,
    head_size: int | None = None,
    cached: int | None = None,
    causal: bool = True,
    window: int | None = None,
    rotary: int = 0,
    bias: bool = False,
    output_bias: bool = False,
    head_norms: bool = False,
    softcap: float | None = None,
    sinks: bool = False,
    weight_bits: Format = None,
    cache_bits: int | None = None,
    name: str = "attention",
) -> str:
    """Grouped-query self-attention over `(..., tokens, features)`, with its four projections.

    The ranks are `g` for the key-value head, `j` for the query head within it, `m` for the token,
    `t` for the key and `d` within a head. The weights have those axes apart, so each is a plain
    reshape of the usual matrix.

    With a `window`, a token sees only the keys that are fewer than that many tokens away.

    With `cached`, even 0, that many earlier tokens come from the inputs `name.past_keys` and
    `name.past_values`, shaped `(..., kv_heads, cached, head_size)`. The workload then has the grown
    caches `name.keys` and `name.values` among its outputs. Both have `cache_bits`.

    Queries, keys and values may have a `bias`. With `head_norms`, each head's queries and keys then
    get an RMS norm. Their first `rotary` features then turn, each with the one half of that away:
    `x * cos + partner * sin`. The inputs `name.cos` and `name.sin`, shaped
    `(..., tokens, head_size)`, hold the sign, and 1 and 0 for a feature that does not turn.

    With a `softcap`, a score is `softcap * tanh(score / softcap)`. `sinks` adds a weight for each
    head that joins its softmax's sum; that can be priced, but not run.
    """
    with one_block(builder, "attention", name, x, 2) as shape:
        own, heads = (
            _Attention(builder, name, shape, cached, weight_bits),
            checked_size(heads, "heads"),
        )
        groups, width = heads if kv_heads is None else checked_size(kv_heads, "kv_heads"), shape[-1]
        if heads % groups:
            raise WorkloadError(f"{groups} key-value heads do not divide {heads} heads")
        if head_size is None and width % heads:
            raise WorkloadError(f"{heads} heads do not divide {width} features; pass head_size")
        size = width // heads if head_size is None else checked_size(head_size, "head_size")
        own.extents |= {"g": groups, "j": heads // groups, "d": size}
        rotary, bias = own.add_angles(rotary, size), checked_flag(bias, "bias")
        head_norms, token = checked_flag(head_norms, "head_norms"), own.narrowed(x, "mk", "input")

        for part, ranks in ("queries", "gjmd"), ("keys", "gmd"), ("values", "gmd"):
            is_normed, turns = (head_norms, rotary) if part != "values" else (False, 0)
            is_cached = part != "queries" and cached is not None
            # Whichever step comes last makes the part itself, at the cache's width.
            steps = ["projected", *["normed"] * is_normed, *["turned"] * bool(turns)]
            made = [*(f"{part}.{x}" for x in steps[:-1]), f"new_{part}" if is_cached else part]
            bits = dict.fromkeys(made) | {made[-1]: None if part == "queries" else cache_bits}
            sides = "k" + ranks.replace("m", "")
            own.project(made[0], ranks, token, sides, bias, part, bits[made[0]])
            if is_normed:
                value = own.normalised(made[0], ranks, f"{part}.norm")
                builder.op(f"{own(made[1], ranks)} = {value}", bits=bits[made[1]])
            if turns:
                value = own.turned(made[-2], ranks, turns, size)
                builder.op(f"{own(made[-1], ranks)} = {value}", bits=bits[made[-1]])
            if is_cached:
                own.add_cache(part, cache_bits)

        builder.op(f"{own('scores', 'gjmt')} += {own('queries', 'gjmd')} * {own('keys', 'gtd')}")
        scaled = f"{own('scores', 'gjmt')} * {size**-0.5}"
        if softcap is not None:
            cap = real_between(softcap, "softcap", WorkloadError, least=_EPSILON)
            scaled = f"tanh({own('scores', 'gjmt')} * {size**-0.5 / cap}) * {cap}"
        shares, mixed = own("shares", "gjmt"), "mixed"
        builder.op(f"{shares} = softmax({own.masked(scaled, causal, window)}, t)")
        builder.op(f"{own(mixed, 'gjmd')} += {shares} * {own('values', 'gtd')}")
        if checked_flag(sinks, "sinks"):
            sink = element(builder.weight(f"{name}.sinks", (groups, heads // groups)), "g", "j")
            value, mixed = f"opaque(1, {own(mixed, 'gjmd')}, {sink})", "sunk"
            builder.op(f"{own(mixed, 'gjmd')} = {value}", approximates="attention sinks")
        own.add_output(mixed, "gjmd", checked_flag(output_bias, "output_bias"))
    return name


def latent_attention(
    builder: WorkloadBuilder,
    x: str,
    heads: int,
    *,
    latent: int,
    head_size: int,
    rotary: int,
    value_size: int | None = None,
    query_latent: int | None = None,
    cached: int | None = None,
    weight_bits: Format = None,
    cache_bits: int | None = None,
    name: str = "attention",
) -> str:
    """Causal multi-head latent attention, as in DeepSeek-V3, over `(..., tokens, features)`.

    A token's keys and values all come from `latent` normed features. A head's query and key have
    `head_size` features, and `rotary` more that turn as in `attention`; those of the key are the
    same for every head. With `query_latent`, the queries too come from that many normed features.

    With `cached`, the input `name.past_latents`, shaped `(..., cached, latent + rotary)`, grows
    into the output `name.latents`. If it has any tokens, their keys and values are never made: the
    two matrices that would make them multiply the queries and the results instead.

    The ranks are `h` for the head, `m` for the token, `t` for the key, `c` for a latent feature and
    `d` within a head.
    """
    with one_block(builder, "latent_attention", name, x, 2) as shape:
        own = _Attention(builder, name, shape, cached, weight_bits)
        latent, size = checked_size(latent, "latent"), checked_size(head_size, "head_size")
        rotary = checked_size(rotary, "rotary")
        own.add_angles(rotary, rotary)
        own.extents |= {"h": checked_size(heads, "heads"), "c": latent, "d": size, "r": rotary}
        own.extents["v"] = size if value_size is None else checked_size(value_size, "value_size")
        token = source = own.narrowed(x, "mk", "input")
        if query_latent is not None:
            own.extents["q"] = checked_size(query_latent, "query_latent")
            own.project("query_latent", "mq", token, "kq")
            value = own.normalised("query_latent", "mq", "query_norm")
            source = computed(
                builder, f"{name}.query_normed", [*rows_of(shape), "q"], value, own.form
            )
        summed = "k" if query_latent is None else "q"
        own.project("queries", "hmd", source, f"{summed}hd")
        own.project("rotary_queries", "hmr", source, f"{summed}hr")
        turned = own.turned("rotary_queries", "hmr", rotary, rotary)
        builder.op(f"{own('turned_queries', 'hmr')} = {turned}")

        own.project("latent", "mc", token, "kc")
        builder.op(f"{own('normed', 'mc')} = {own.normalised('latent', 'mc', 'latent_norm')}")
        own.project("rotary_keys", "mr", token, "kr")
        builder.op(
            f"{own('turned_keys', 'mr')} = {own.turned('rotary_keys', 'mr', rotary, rotary)}"
        )
        builder.concat(f"{name}.joined", [f"{name}.normed", f"{name}.turned_keys"], -1)
        new = "latents" if cached is None else "new_latents"
        builder.op(f"{own(new, 'mc')} = {own('joined', 'mc')}", bits=cache_bits)
        if cached is not None:
            own.add_cache("latents", cache_bits)

        if own.past:
            taken = own.narrowed(f"{name}.queries", "hmd", "queries.input")
            own.project("absorbed", "hmc", taken, "chd", stem="keys")
            first, keys, values, last = "absorbed", own("latents", "td"), own("latents", "tc"), "c"
        else:
            taken = own.narrowed(f"{name}.normed", "tc", "normed.input")
            plain = own.project("keys", "htd", taken, "chd")
            keys = f"({plain} | {own('latents', ['t', f'd + {latent} - {size}'])})"
            first, values, last = "queries", own.project("values", "htv", taken, "chv"), "v"
        builder.concat(f"{name}.both", [f"{name}.{first}", f"{name}.turned_queries"], -1)
        scores, shares = own("scores", "hmt"), own("shares", "hmt")
        ranks = {"d": builder.shape(f"{name}.both")[-1], "t": own.past + shape[-2]}
        builder.op(f"{scores} += {own('both', 'hmd')} * {keys}", ranks)
        scaled = f"{scores} * {(size + rotary) ** -0.5}"
        builder.op(f"{shares} = softmax({own.masked(scaled, True, None)}, t)")
        mixed = "mixed_latents" if own.past else "mixed"
        builder.op(f"{own(mixed, 'hm' + last)} += {shares} * {values}", {last: own.extents[last]})
        if own.past:
            taken = own.narrowed(f"{name}.{mixed}", "hmc", "values.input")
            own.project("mixed", "hmv", taken, "chv", stem="values")
        own.add_output("mixed", "hmv", False)
    return name


class _Attention:
    """Writes the ops of one block. A tensor goes by its `part`, and its ranks after the batch's."""

    def __init__(
        self,
        builder: WorkloadBuilder,
        name: str,
        shape: Sequence[int],
        cached: object,
        form: Format,
    ) -> None:
        self._builder, self._name, self._shape = builder, name, shape
        self._batch = rows_of(shape)[:-1]
        self.past = 0 if cached is None else checked_size(cached, "cached", least=0)
        self.form = format_of(form)
        self.extents = {"k": shape[-1], "n": shape[-1]}

    def __call__(self, part: str, ranks: Sequence[str]) -> str:
        return element(f"{self._name}.{part}", *self._batch, *ranks)

    def narrowed(self, tensor: str, ranks: str, part: str) -> Taken:
        point, rows = [*self._batch, *ranks], [*self._batch, "t" if "t" in ranks else "m"]
        value, name = element(tensor, *point), f"{self._name}.{part}"
        return narrowed(self._builder, value, point, rows, name, self.form)

    def project(
        self,
        part: str | None,
        ranks: str,
        taken: Taken,
        sides: str,
        bias: bool = False,
        stem: str | None = None,
        bits: int | None = None,
    ) -> str:
        made, point = f"{self._name}.{part}" if part else self._name, [*self._batch, *ranks]
        sizes, stem = {rank: self.extents[rank] for rank in sides}, f"{self._name}.{stem or part}"
        return project(self._builder, made, point, taken, sizes, self.form, bias, stem, bits)

    def normalised(self, part: str, ranks: str, norm: str) -> str:
        point, size = [*self._batch, *ranks], self.extents[ranks[-1]]
        norm = f"{self._name}.{norm}"
        return normalised(self._builder, self(part, ranks), point, size, _EPSILON, norm)

    def add_angles(self, rotary: object, size: int) -> int:
        if (turning := whole_between(rotary, "rotary", WorkloadError, 0, size)) % 2:
            raise WorkloadError(f"rotary is {turning}; features turn in pairs, so it must be even")
        for part in ("cos", "sin") if turning else ():
            self._builder.input(f"{self._name}.{part}", (*self._shape[:-1], size))
        return turning

    def turned(self, part: str, ranks: str, rotary: int, size: int) -> str:
        rows, d = ranks[:-1], ranks[-1]
        ahead, behind = (self(part, [*rows, f"{d} {sign} {rotary // 2}"]) for sign in "+-")
        partner = f"({ahead} | {behind})"
        if rotary < size:
            partner = f"where({d} < {rotary // 2}, {ahead}, {behind})"
        cos, sin = self("cos", ["m", d]), self("sin", ["m", d])
        return f"{self(part, ranks)} * {cos} + {partner} * {sin}"

    def add_cache(self, part: str, bits: int | None) -> None:
        builder, new = self._builder, f"{self._name}.new_{part}"
        *leading, _, size = builder.shape(new)
        old = builder.input(f"{self._name}.past_{part}", (*leading, self.past, size), bits=bits)
        builder._assembly.always_output(builder.concat(f"{self._name}.{part}", [old, new], -2))

    def masked(self, scores: str, causal: object, window: object) -> str:
        past, tokens = self.past, self._shape[-2]
        behind = past + tokens if window is None else checked_size(window, "window") - 1
        ahead = 0 if checked_flag(causal, "causal") else behind
        tests = [f"t <= index(m + {past + ahead})"] * (ahead < tokens - 1)
        tests += [f"t >= index({Index.of('m') + (past - behind)})"] * (behind < past + tokens - 1)
        if not tests:
            return scores
        is_seen = f"logical_and({', '.join(tests)})" if len(tests) > 1 else tests[0]
        return f"where({is_seen}, {scores}, -inf)"

    def add_output(self, mixed: str, ranks: str, bias: bool) -> None:
        taken = self.narrowed(f"{self._name}.{mixed}", ranks, "output.input")
        self.project(None, "mn", taken, ranks.replace("m", "") + "n", bias, "output")
