// A tile's product on the compiler's vector types.
//
// Two vectors' columns of `b` are gathered into a panel on the stack, which stands for an array's
// registers. That is where padding, strides and narrow types are dealt with. All of `a` then goes past
// the panel, 6 rows at a time, with their sums in registers.
#include "hooks.h"

// The floats in a vector: 8 or 16.
#ifndef FP_LANES
#ifdef __AVX512F__
#define FP_LANES 16
#else
#define FP_LANES 8
#endif
#endif

enum { LANES = FP_LANES, COLUMNS = 2 * LANES, ROWS = 6, TAPS = 64 };
// A panel should stay in the first cache. With those of `a`, a product takes about 130 KiB of stack.
enum { DEPTH = LANES == 8 ? 384 : 256, ROWS_OF_A = LANES == 8 ? 48 : 64 };

typedef FP_VECTOR_OF(float, LANES) vec;
typedef FP_VECTOR_OF(int32_t, LANES) mask;
typedef FP_VECTOR_OF(float, 4) quad;
typedef FP_VECTOR_OF(float, 2) pair;
typedef float panel[DEPTH][COLUMNS];

#define EIGHT(X, at) X(at), X(at + 1), X(at + 2), X(at + 3), X(at + 4), X(at + 5), X(at + 6), X(at + 7)
#if FP_LANES == 16
#define EACH_LANE(X) EIGHT(X, 0), EIGHT(X, 8)
#else
#define EACH_LANE(X) EIGHT(X, 0)
#endif
#define BIT(lane) 1 << (lane)
#define TWICE(lane) 2 * (lane)
#define FIRST_BITS(count) (~0u >> (32 - (count)))

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#ifdef __clang__
// For Intel's cores it would otherwise cut each wide vector in two.
#define WIDE __attribute__((min_vector_width(32 * LANES)))
#define SHUFFLE(indices, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define WIDE
#define SHUFFLE(indices, a, b, ...) __builtin_shuffle(a, b, (indices){__VA_ARGS__})
#endif

// Some neighbouring ranks, counted as one in row-major order.
typedef struct { int first, last; ix size; } group;

static group group_of(const fp_tile *tile, int first, int end) {
    group own = {first, end - 1, 1};
    for (int rank = first; rank < end; rank++) own.size *= tile->length[rank];
    return own;
}

FP_INLINE void go_to(const fp_tile *tile, group own, ix number, ix *point) {
    for (int rank = own.last; rank > own.first; rank--) {
        point[rank] = number % tile->length[rank];
        number /= tile->length[rank];
    }
    if (own.first <= own.last) point[own.first] = number;
}

// No further than to the end of the last rank.
FP_INLINE void advance(const fp_tile *tile, group own, ix steps, ix *point) {
    point[own.last] += steps;
    for (int rank = own.last; rank > own.first && point[rank] == tile->length[rank]; rank--) point[rank] = 0, point[rank - 1]++;
}

FP_INLINE ix dot(const ix *factor, const ix *point, int first, int end) {
    ix sum = 0;
    for (int rank = first; rank < end; rank++) sum += factor[rank] * point[rank];
    return sum;
}

// What a panel's neighbouring points of a group add to a part's offset, and to each of its bounds.
// They lie in runs along the group's last rank, and only each run's first has its indices here.
typedef struct {
    int count, runs, last;
    ix pace;  // 1 or 2 if they are floats which lie so far apart within each half, and else 0
    ix offset[COLUMNS], start[COLUMNS + 1], index[FP_AXES][COLUMNS], least[FP_AXES], most[FP_AXES];
} lanes;

static void find_lanes(const fp_tile *tile, const fp_part *part, group own, ix first, int count, lanes *out) {
    const ix stride = part->box.stride[own.last];
    ix point[FP_AXES], pace = count > 1 ? stride : 1;
    go_to(tile, own, first, point);
    int run = 0;
    for (ix lane = 0, length; lane < count; lane += length, run++, advance(tile, own, length, point)) {
        length = MIN(count - lane, tile->length[own.last] - point[own.last]);
        const ix offset = dot(part->box.stride, point, own.first, own.last + 1);
        _Pragma("omp simd") for (ix at = 0; at < length; at++) out->offset[lane + at] = offset + at * stride;
        if (lane % LANES && offset != out->offset[lane - 1] + pace) pace = 0;
        out->start[run] = lane;
        for (int at = 0; at < part->bounds; at++) {
            const ix *factor = part->bound[at].factor, reach = (length - 1) * factor[own.last];
            const ix index = out->index[at][run] = dot(factor, point, own.first, own.last + 1);
            out->least[at] = MIN(index + MIN(reach, 0), run ? out->least[at] : INT64_MAX);
            out->most[at] = MAX(index + MAX(reach, 0), run ? out->most[at] : INT64_MIN);
        }
    }
    out->start[run] = out->count = count, out->runs = run, out->last = own.last;
    out->pace = part->box.type == FP_FLOAT(32) && (pace == 1 || pace == 2) ? pace : 0;
}

// A bit for each lane that is within a bound, to which the other ranks add `start`.
static unsigned find_inside(const fp_bound *bound, const lanes *own, const ix *index, ix start) {
    uint64_t inside = 0;
    for (int run = 0; run < own->runs; run++) {
        ix low = 0, high = own->start[run + 1] - own->start[run];
        fp_narrow(start + index[run], bound->factor[own->last], bound->size, &low, &high);
        inside |= ((1ull << high) - (1ull << low)) << own->start[run];
    }
    return (unsigned)inside;
}

// A window meets the same few edges in every channel, so a panel remembers them.
enum { EDGES = 8 };
typedef struct { ix origin, start[EDGES]; unsigned known, inside[EDGES]; } edges;

static void begin_edges(const fp_tile *tile, const fp_part *part, const ix *batch, edges *out) {
    for (int at = 0; at < part->bounds; at++)
        out[at].origin = part->bound[at].at + dot(part->bound[at].factor, batch, 0, tile->m), out[at].known = 0;
}

// A bit for each lane that has an element at `point` of a group. Shortens `steps`, along the last rank,
// to some for which that stays so.
FP_INLINE unsigned find_present(const fp_part *part, const lanes *own, edges *seen, group along, const ix *point, ix *steps) {
    unsigned present = FIRST_BITS(own->count);
    for (int at = 0; at < part->bounds; at++, seen++) {
        const fp_bound *bound = &part->bound[at];
        const ix start = seen->origin + dot(bound->factor, point, along.first, along.last + 1);
        const ix step = bound->factor[along.last];
        const ix least = start + own->least[at], most = start + own->most[at], slot = start & (EDGES - 1);
        const bool is_inside = least >= 0 && most < bound->size;
        if (step) {
            // Mirrored, an index that falls is one that rises.
            const ix front = step > 0 ? most : bound->size - 1 - least, back = front - (most - least);
            const ix room = back >= bound->size ? INT64_MAX : is_inside ? bound->size - front : front < 0 ? -front : 1;
            const ix pace = step > 0 ? step : -step;
            if (room <= (*steps - 1) * pace) *steps = room <= pace ? 1 : (room + pace - 1) / pace;
        }
        if (is_inside) continue;
        if (!(seen->known >> slot & 1) || seen->start[slot] != start)
            seen->start[slot] = start, seen->inside[slot] = find_inside(bound, own, own->index[at], start);
        seen->known |= 1u << slot;
        present &= seen->inside[slot];
    }
    return present;
}

// Eight runs of eight become eight rows of a panel.
FP_INLINE void transpose(const fp_float32 *source, const ix *offset, float (*out)[COLUMNS], int lane) {
    fp_octet a[8], b[8];
    FP_UNROLLED for (int i = 0; i < 8; i++) a[i] = *(const fp_octet *)(source + offset[i]);
    FP_UNROLLED for (int i = 0; i < 8; i += 2) {
        b[i] = SHUFFLE(fp_octet_mask, a[i], a[i + 1], 0, 8, 1, 9, 4, 12, 5, 13);
        b[i + 1] = SHUFFLE(fp_octet_mask, a[i], a[i + 1], 2, 10, 3, 11, 6, 14, 7, 15);
    }
    FP_UNROLLED for (int i = 0; i < 4; i++) {
        const int from = i / 2 * 4 + i % 2;
        a[2 * i] = SHUFFLE(fp_octet_mask, b[from], b[from + 2], 0, 1, 8, 9, 4, 5, 12, 13);
        a[2 * i + 1] = SHUFFLE(fp_octet_mask, b[from], b[from + 2], 2, 3, 10, 11, 6, 7, 14, 15);
    }
    FP_UNROLLED for (int i = 0; i < 4; i++) {
        *(fp_octet *)&out[i][lane] = SHUFFLE(fp_octet_mask, a[i], a[i + 4], 0, 1, 2, 3, 8, 9, 10, 11);
        *(fp_octet *)&out[i + 4][lane] = SHUFFLE(fp_octet_mask, a[i], a[i + 4], 4, 5, 6, 7, 12, 13, 14, 15);
    }
}

FP_INLINE mask lanes_of(unsigned present) { return ((mask){EACH_LANE(BIT)} & (int32_t)present) != 0; }

// `steps` rows of a panel, if each half of a row is in one or two vectors that may be read. Lanes that
// are not `present` get `*fill`, or without one stay as they are.
static bool gather_runs(const fp_part *part, const lanes *own, unsigned present, const float *fill, ix at, ix stride,
                        ix steps, float (*out)[COLUMNS]) {
    const ix pace = own->pace, low = at + own->offset[0], high = own->count > LANES ? at + own->offset[LANES] : low;
    const ix reach = (steps - 1) * stride, least = MIN(low, high) + MIN(reach, 0);
    const ix end = MAX(low, high) + MAX(reach, 0) + pace * LANES;
    if (!pace || least < 0 || end > part->size || !(fill || present == FIRST_BITS(COLUMNS))) return false;
    const fp_float32 *x = (const fp_float32 *)part->box.base + low, *y = (const fp_float32 *)part->box.base + high;
    const mask kept[2] = {lanes_of(present), lanes_of(present >> LANES)};
    const mask rest = (mask){0} + (int32_t)fp_bits_of(fill ? *fill : 0);
#define EACH_ROW(first, second) \
    _Pragma("GCC unroll 4") for (ix k = 0; k < steps; k++, x += stride, y += stride) { \
        const mask halves[2] = {first, second}; \
        *(mask *)out[k] = halves[0], *(mask *)(out[k] + LANES) = halves[1]; \
    }
#define AT(x) (*(const mask *)(x))
#define EVEN(x) SHUFFLE(mask, AT(x), AT(x + LANES), EACH_LANE(TWICE))
#define MASKED(value, half) (((value) & kept[half]) | (rest & ~kept[half]))
    if (pace == 2) EACH_ROW(MASKED(EVEN(x), 0), MASKED(EVEN(y), 1))
    else if (present != FIRST_BITS(COLUMNS)) EACH_ROW(MASKED(AT(x), 0), MASKED(AT(y), 1))
    else EACH_ROW(AT(x), AT(y))
    return true;
}

// The same for eight columns from `first`, wherever they lie.
static void gather_eight(const fp_part *part, const lanes *own, int first, unsigned present, const float *fill,
                         ix at, ix stride, ix steps, float (*out)[COLUMNS]) {
    const ix *offset = own->offset + first;
    const fp_float32 *source = part->box.base;
    const bool is_full = (present = present >> first & 255) == 255;
    ix k = 0;
    if (part->box.type == FP_FLOAT(32) && present && (is_full || fill)) {
        // A lane that is not there reads one that is, and is then masked.
        const fp_octet_mask kept = ((fp_octet_mask){EIGHT(BIT, 0)} & (int32_t)present) != 0;
        const fp_octet_mask rest = ~kept & (int32_t)fp_bits_of(fill ? *fill : 0);
        ix safe[8];
        FP_UNROLLED for (int i = 0; i < 8; i++) safe[i] = at + offset[present >> i & 1 ? i : __builtin_ctz(present)];
        for (; stride == 1 && k + 8 <= steps; k += 8) transpose(source + k, safe, out + k, first);
        for (ix done = 0; !is_full && done < k; done++)
            *(fp_octet_mask *)&out[done][first] = (*(fp_octet_mask *)&out[done][first] & kept) | rest;
        for (; k < steps; k++) {
            const fp_float32 *x = source + k * stride;
            const fp_octet row = {x[safe[0]], x[safe[1]], x[safe[2]], x[safe[3]], x[safe[4]], x[safe[5]], x[safe[6]], x[safe[7]]};
            *(fp_octet_mask *)&out[k][first] = ((fp_octet_mask)row & kept) | rest;
        }
    }
    for (; !present && fill && k < steps; k++) *(fp_octet_mask *)&out[k][first] = (fp_octet_mask){0} + (int32_t)fp_bits_of(*fill);
    // The common narrow types are widened a vector at a time.
#define WIDEN(code, name, widened) \
    for (const name *x = part->box.base; is_full && part->box.type == code && k < steps; k++) { \
        const ix row = at + k * stride; \
        const fp_octet_mask own = {x[row + offset[0]], x[row + offset[1]], x[row + offset[2]], x[row + offset[3]], \
                                   x[row + offset[4]], x[row + offset[5]], x[row + offset[6]], x[row + offset[7]]}; \
        _Pragma("omp simd") for (int i = 0; i < 8; i++) out[k][first + i] = widened; \
    }
    const float least = part->least, scale = part->scale;
    WIDEN(FP_FLOAT(16), fp_float16, fp_from_half((uint32_t)own[i]))
    WIDEN(FP_INT(8), fp_int8, ((float)own[i] + least) * scale)
    WIDEN(FP_UINT(8), fp_uint8, ((float)own[i] + least) * scale)
    for (; present && k < steps; k++)
        for (int i = 0; i < 8; i++) {
            if (present >> i & 1)
                out[k][first + i] = ((float)fp_get(source, part->box.type, at + offset[i] + k * stride) + least) * scale;
            else if (fill) out[k][first + i] = *fill;
        }
}

// The stretch of the sums that is being added, in one product of the batch.
typedef struct {
    const fp_tile *tile;
    group m, n, k;
    ix batch[FP_AXES];  // 0 for the other ranks
    ix first, depth;
    ix m_first, m_end, n_first, n_end;
    float (*carried)[COLUMNS];  // the sums between passes, if `c` is too narrow to keep them
    bool adds;
} pass;

static void gather(const pass *own, const fp_operand *operand, group across, ix first, int count, panel out) {
    const fp_tile *tile = own->tile;
    const int last = own->k.last;
    ix point[FP_AXES];
    // The first part that has an element wins, so it is written last.
    for (int at = operand->parts - 1; at >= 0; at--) {
        const fp_part *part = &operand->part[at];
        const float *fill = at == operand->parts - 1 ? &operand->fill : NULL;
        lanes columns;
        find_lanes(tile, part, across, first, count, &columns);
        edges seen[FP_AXES];
        begin_edges(tile, part, own->batch, seen);
        const ix origin = part->box.at + dot(part->box.stride, own->batch, 0, tile->m), stride = part->box.stride[last];
        go_to(tile, own->k, own->first, point);
        for (ix k = 0, steps; k < own->depth; k += steps, advance(tile, own->k, steps, point)) {
            steps = MIN(own->depth - k, tile->length[last] - point[last]);
            const unsigned present = find_present(part, &columns, seen, own->k, point, &steps);
            const ix start = origin + dot(part->box.stride, point, tile->k, tile->ranks);
            if (!gather_runs(part, &columns, present, fill, start, stride, steps, out + k))
                for (int lane = 0; lane < (count + LANES - 1) / LANES * LANES; lane += 8)
                    gather_eight(part, &columns, lane, present, fill, start, stride, steps, out + k);
        }
    }
}

// Rows of `a` that lie evenly. Their sums are `segments`, within each of which they also do.
typedef struct { ix at, steps; } segment;
typedef struct { ix row_stride, step; const segment *segments, *end; } rows_of_a;

typedef struct { const fp_float32 *b; ix b_step; lanes of_c; } columns_of_b;

// For sums that are not whole vectors of floats.
static void scatter(const pass *own, const lanes *columns, ix first, int rows, float sums[ROWS][COLUMNS]) {
    const fp_tile *tile = own->tile;
    const fp_part *c = &tile->c;
    if (own->carried) {
        float (*before)[COLUMNS] = own->carried + (first - own->m_first);
        for (int row = 0; row < rows; row++)
            for (int lane = 0; lane < columns->count; lane++)
                sums[row][lane] = before[row][lane] = sums[row][lane] + (own->first ? before[row][lane] : 0);
        if (own->first + own->depth < own->k.size) return;
    }
    ix point[FP_AXES], one = 1;
    memcpy(point, own->batch, sizeof point);
    edges seen[FP_AXES];
    begin_edges(tile, c, own->batch, seen);
    for (int row = 0; row < rows; row++) {
        go_to(tile, own->m, first + row, point);
        const ix start = c->box.at + dot(c->box.stride, point, 0, tile->n);
        const unsigned present = find_present(c, columns, seen, own->m, point, &one);
        for (int lane = 0; lane < columns->count; lane++) {
            const ix at = start + columns->offset[lane];
            if (!(present >> lane & 1)) continue;
            fp_put(c->box.base, c->box.type, at, sums[row][lane] + (own->adds ? fp_get(c->box.base, c->box.type, at) : 0));
        }
    }
}

// Where the sums of some rows go. `base` is NULL unless they are floats with no bounds.
typedef struct { fp_float32 *base; ix stride, first; } rows_of_c;

static void put_each(const pass *own, const lanes *columns, rows_of_c c, int rows, float sums[ROWS][COLUMNS]) {
    if (!c.base) {
        scatter(own, columns, c.first, rows, sums);
        return;
    }
    const bool adds = own->adds;
#define PUT(type, to, from) \
    do { \
        if (adds) *(type *)(to) += *(const type *)(from); \
        else *(type *)(to) = *(const type *)(from); \
    } while (0)
    int lane = 0;
    // If `c` runs along the rows, a column is turned into a run.
    for (; c.stride == 1 && rows >= 4 && lane + 8 <= columns->count; lane += 8) {
        static const ix starts[8] = {0, COLUMNS, 2 * COLUMNS, 3 * COLUMNS, 4 * COLUMNS, 5 * COLUMNS};
        float runs[8][COLUMNS];
        transpose(sums[0] + lane, starts, runs, 0);
        FP_UNROLLED for (int i = 0; i < 8; i++) {
            fp_float32 *out = c.base + columns->offset[lane + i];
            PUT(quad, out, runs[i]);
            if (rows == 5) PUT(fp_float32, out + 4, runs[i] + 4);
            if (rows == 6) PUT(pair, out + 4, runs[i] + 4);
        }
    }
    for (; columns->pace == 1 && lane + 4 <= columns->count; lane += 4)
        for (int row = 0; row < rows; row++) PUT(quad, c.base + row * c.stride + columns->offset[lane], &sums[row][lane]);
    for (; lane < columns->count; lane++)
        for (int row = 0; row < rows; row++) PUT(fp_float32, c.base + row * c.stride + columns->offset[lane], &sums[row][lane]);
}

// `count` blocks of so many rows, and so many halves of a panel.
FP_INLINE void blocks(const int rows, const int halves, const pass *own, const rows_of_a *a, const fp_float32 *row,
                      const columns_of_b *b, rows_of_c c, ix count) {
    const lanes *columns = &b->of_c;
    const bool is_whole = c.base && columns->count == halves * LANES && columns->pace == 1;
    const ix row_stride = a->row_stride, a_step = a->step, b_step = b->b_step;
    for (; count > 0; count--, row += rows * row_stride, c.first += rows) {
        vec sums[ROWS][2];
        FP_UNROLLED for (int i = 0; i < rows; i++) sums[i][0] = sums[i][1] = (vec){0};
        const fp_float32 *y = b->b;
        const segment *at = a->segments;
        do {
            const fp_float32 *x = row + at->at;
            ix k = at->steps;
            do {
                const vec low = *(const vec *)y, high = *(const vec *)(y + (halves - 1) * LANES);
                FP_UNROLLED for (int i = 0; i < rows; i++) {
                    sums[i][0] += x[i * row_stride] * low;
                    if (halves > 1) sums[i][1] += x[i * row_stride] * high;
                }
                x += a_step, y += b_step;
            } while (--k);
        } while (++at < a->end);
        if (own->tile->scale != 1)
            FP_UNROLLED for (int i = 0; i < rows; i++) sums[i][0] *= own->tile->scale, sums[i][1] *= own->tile->scale;
        if (is_whole) {
            const bool adds = own->adds;
            const ix offsets[2] = {columns->offset[0], columns->offset[(halves - 1) * LANES]};
            FP_UNROLLED for (int i = 0; i < rows; i++, c.base += c.stride)
                FP_UNROLLED for (int half = 0; half < halves; half++) {
                    vec *out = (vec *)(c.base + offsets[half]);
                    if (adds) *out += sums[i][half];
                    else *out = sums[i][half];
                }
        } else {
            float each[ROWS][COLUMNS];
            FP_UNROLLED for (int i = 0; i < ROWS; i++)
                *(vec *)each[i] = sums[i % rows][0], *(vec *)(each[i] + LANES) = sums[i % rows][1];
            put_each(own, columns, c, rows, each);
            if (c.base) c.base += rows * c.stride;
        }
    }
}

// A function for each shape, so that each has all the registers to itself.
#define BLOCKS(rows, halves) \
    WIDE static void blocks_##rows##_##halves(const pass *own, const rows_of_a *a, const fp_float32 *row, \
                                              const columns_of_b *b, rows_of_c c, ix count) { \
        blocks(rows, halves, own, a, row, b, c, count); \
    }
#define SHAPES(X) X(1, 1) X(1, 2) X(2, 1) X(2, 2) X(3, 1) X(3, 2) X(4, 1) X(4, 2) X(5, 1) X(5, 2) X(6, 1) X(6, 2)
SHAPES(BLOCKS)
#define NAME(rows, halves) blocks_##rows##_##halves,
static __typeof__(blocks_1_1) *const BY_SHAPE[] = {SHAPES(NAME)};

// `count` rows from number `first`, which lie evenly in `a` from `row`, and in `c`.
static void multiply(const pass *own, const rows_of_a *a, const fp_float32 *row, const columns_of_b *b, ix first, ix count,
                     const ix *point) {
    const fp_part *part = &own->tile->c;
    rows_of_c c = {NULL, part->box.stride[own->m.last], first};
    if (part->box.type == FP_FLOAT(32) && !part->bounds)
        c.base = (fp_float32 *)part->box.base + part->box.at + dot(part->box.stride, point, 0, own->tile->n);
    while (count) {
        // Fewer than four rows would wait for each other's sums, so the last two blocks share them.
        const ix full = count / ROWS - (count > ROWS && count % ROWS && count % ROWS < 4);
        const ix rows = full ? ROWS : count > ROWS ? (count + 1) / 2 : count, done = rows * (full ? full : 1);
        BY_SHAPE[2 * rows - 2 + (b->of_c.count > LANES)](own, a, row, b, c, done / rows);
        count -= done, row += done * a->row_stride, c.first += done;
        if (c.base) c.base += done * c.stride;
    }
}

static bool is_plain(const fp_operand *operand) {
    return operand->parts == 1 && !operand->part->bounds && operand->part->box.type == FP_FLOAT(32);
}

static void add_pass(const pass *own) {
    const fp_tile *tile = own->tile;
    const fp_box a_box = tile->a.part->box, b_box = tile->b.part->box;
    const bool gathers_a = !is_plain(&tile->a);
    _Alignas(64) panel of_b;
    _Alignas(64) union { panel panels[ROWS_OF_A / COLUMNS]; float rows[ROWS_OF_A][DEPTH + COLUMNS]; } of_a;
    segment segments[DEPTH], *end = segments;
    ix point[FP_AXES];
    memcpy(point, own->batch, sizeof point);

    const ix a_step = gathers_a ? COLUMNS : a_box.stride[own->k.last];
    go_to(tile, own->k, own->first, point);
    for (ix k = 0, steps; k < own->depth; k += steps, advance(tile, own->k, steps, point)) {
        steps = MIN(own->depth - k, tile->length[own->k.last] - point[own->k.last]);
        const ix at = gathers_a ? k * COLUMNS : dot(a_box.stride, point, tile->k, tile->ranks);
        if (k && at == end[-1].at + end[-1].steps * a_step) end[-1].steps += steps;
        else *end++ = (segment){at, steps};
    }
    const ix a_stride = gathers_a ? 1 : a_box.stride[own->m.last];
    // Rows that lie a multiple of 2 KiB apart clash in the first cache, so they are moved a little.
    const bool spreads_a = a_stride && a_stride % 512 == 0 && a_step == 1 && end == segments + 1 &&
                           own->m.first == own->m.last && own->m.size > 2;
    const ix a_start = a_box.at + dot(a_box.stride, own->batch, 0, tile->m) + segments->at;
    if (spreads_a) segments->at = 0;
    const rows_of_a a = {spreads_a ? DEPTH + COLUMNS : a_stride, a_step, segments, end};
    // A panel gains nothing if few blocks of rows read it, or if `b` is nearly one already.
    const ix b_step = b_box.stride[own->k.last];
    const bool may_stay = own->m.size <= (b_step < 256 ? 12 * ROWS : ROWS) && is_plain(&tile->b) &&
                          own->k.first == own->k.last && own->n.first == own->n.last && b_box.stride[own->n.last] == 1;
    // Gathered rows lie evenly whatever their ranks, so only `c` can end a run of them.
    bool is_one_run = gathers_a;
    for (int rank = own->m.first; rank < own->m.last; rank++)
        is_one_run &= tile->c.box.stride[rank] == tile->c.box.stride[rank + 1] * tile->length[rank + 1];

    for (ix m_first = own->m_first, m_end; m_first < own->m_end; m_first = m_end) {
        m_end = gathers_a || spreads_a ? MIN(own->m_end, m_first + ROWS_OF_A) : own->m_end;
        for (ix m = m_first; spreads_a && m < m_end; m++)
            memcpy(of_a.rows[m - m_first], (fp_float32 *)a_box.base + a_start + m * a_stride,
                   (size_t)own->depth * sizeof(float));
        for (ix m = m_first; gathers_a && m < m_end; m += COLUMNS)
            gather(own, &tile->a, own->m, m, (int)MIN(COLUMNS, m_end - m), of_a.panels[(m - m_first) / COLUMNS]);
        for (ix n = own->n_first; n < own->n_end; n += COLUMNS) {
            const int count = (int)MIN(COLUMNS, own->n_end - n);
            columns_of_b b;
            find_lanes(tile, &tile->c, own->n, n, count, &b.of_c);
            if (may_stay && count % LANES == 0) {
                b.b_step = b_step;
                b.b = (fp_float32 *)b_box.base + b_box.at + dot(b_box.stride, own->batch, 0, tile->m);
                b.b += n + own->first * b_step;
            } else {
                gather(own, &tile->b, own->n, n, count, of_b);
                b.b = of_b[0], b.b_step = COLUMNS;
            }
            for (ix m = m_first, rows; m < m_end; m += rows) {
                go_to(tile, own->m, m, point);
                rows = is_one_run ? m_end - m : MIN(m_end - m, tile->length[own->m.last] - point[own->m.last]);
                const ix lane = (m - m_first) % COLUMNS;
                if (gathers_a) rows = MIN(rows, COLUMNS - lane);
                const fp_float32 *row =
                    gathers_a   ? &of_a.panels[(m - m_first) / COLUMNS][0][lane]
                    : spreads_a ? of_a.rows[m - m_first]
                                : (fp_float32 *)a_box.base + a_box.at + dot(a_box.stride, point, 0, tile->n);
                multiply(own, &a, row, &b, m, rows, point);
            }
        }
    }
}

// Whether it is a window with its own weights for each channel, as a depthwise convolution is.
static bool is_depthwise(const pass *own, group batch) {
    const fp_tile *tile = own->tile;
    const fp_part *b = tile->b.part, *c = &tile->c;
    const ix pace = b->box.stride[own->n.last];
    bool is_alike = true;
    for (int at = 0; at < b->bounds; at++)
        for (int rank = 0; rank < tile->m; rank++) is_alike &= !b->bound[at].factor[rank];
    return is_alike && batch.size > 1 && own->m.size == 1 && own->k.size <= TAPS && is_plain(&tile->a) &&
           tile->b.parts == 1 && b->box.type == FP_FLOAT(32) && tile->b.fill == 0 && (pace == 1 || pace == 2) &&
           c->box.type == FP_FLOAT(32) && !c->bounds && c->box.stride[own->n.last] == 1;
}

// One element of a window, for a vector of neighbouring outputs.
typedef struct { mask kept; ix a, b; } tap;

// `count` outputs from number `first`. A panel would be read once, but the padding lies alike in all
// channels, so that is found once and they are read where they lie.
static void add_windows(const pass *own, group batch, ix first, int count) {
    const fp_tile *tile = own->tile;
    const fp_part *a = tile->a.part, *b = tile->b.part, *c = &tile->c;
    const ix pace = b->box.stride[own->n.last], size = own->k.size;
    ix point[FP_AXES] = {0}, least = INT64_MAX, most = INT64_MIN, one = 1;
    tap taps[TAPS];
    lanes columns;
    edges seen[FP_AXES];
    find_lanes(tile, b, own->n, first, count, &columns);
    begin_edges(tile, b, point, seen);
    for (tap *at = taps; at < taps + size; at++, advance(tile, own->k, 1, point)) {
        at->kept = lanes_of(find_present(b, &columns, seen, own->k, point, &one));
        at->a = dot(a->box.stride, point, tile->k, tile->ranks);
        at->b = dot(b->box.stride, point, tile->k, tile->ranks);
        least = MIN(least, at->b), most = MAX(most, at->b);
    }
    go_to(tile, own->n, first, point);
    const ix c_start = c->box.at + dot(c->box.stride, point, tile->n, tile->k), channels = tile->length[batch.last];
    const ix a_step = a->box.stride[batch.last], b_step = b->box.stride[batch.last], c_step = c->box.stride[batch.last];
    const float scale = tile->scale;
    const fp_float32 *x = b->box.base;
    const bool adds = tile->adds;
    for (ix number = 0; number < batch.size; number += channels) {
        go_to(tile, batch, number, point);
        const fp_float32 *weights = (const fp_float32 *)a->box.base + a->box.at + dot(a->box.stride, point, 0, tile->m);
        fp_float32 *out = (fp_float32 *)c->box.base + c_start + dot(c->box.stride, point, 0, tile->m);
        ix start = b->box.at + columns.offset[0] + dot(b->box.stride, point, 0, tile->m);
        for (ix left = channels; left--; weights += a_step, start += b_step, out += c_step) {
            vec sums = {0};
#define EACH_TAP for (const tap *at = taps; at < taps + size; at++)
            if (start + least < 0 || start + most + pace * LANES > b->size) {
                EACH_TAP {
                    vec row = {0};
                    for (int i = 0; i < count; i++) row[i] = at->kept[i] ? x[start + at->b + i * pace] : 0;
                    sums += weights[at->a] * row;
                }
            } else if (pace == 1) {
                EACH_TAP sums += weights[at->a] * (vec)(AT(x + start + at->b) & at->kept);
            } else {
                EACH_TAP sums += weights[at->a] * (vec)(EVEN(x + start + at->b) & at->kept);
            }
            sums *= scale;
            if (count == LANES && !adds) *(vec *)out = sums;
            else FP_UNROLLED for (int i = 0; i < LANES; i++) if (i < count) out[i] = adds ? out[i] + sums[i] : sums[i];
        }
    }
}

static void add_passes(pass *own) {
    const ix passes = (own->k.size + DEPTH - 1) / DEPTH, depth = (own->k.size + passes - 1) / passes;
    for (own->first = 0; own->first < own->k.size; own->first += depth) {
        own->depth = MIN(depth, own->k.size - own->first);
        own->adds = own->tile->adds || (own->first > 0 && !own->carried);
        add_pass(own);
    }
}

void fp_portable_product(const fp_tile *tile) {
    const group batch = group_of(tile, 0, tile->m);
    pass own = {.tile = tile, .m = group_of(tile, tile->m, tile->n), .n = group_of(tile, tile->n, tile->k),
                .k = group_of(tile, tile->k, tile->ranks)};
    if (is_depthwise(&own, batch)) {
        const ix width = tile->length[own.n.last];
        for (ix row = 0; row < own.n.size; row += width)
            for (ix at = 0; at < width; at += LANES) add_windows(&own, batch, row + at, (int)MIN(LANES, width - at));
        return;
    }
    float carried[ROWS_OF_A][COLUMNS];
    own.carried = FP_BITS(tile->c.box.type) < 32 && own.k.size > DEPTH ? carried : NULL;
    const ix rows = own.carried ? ROWS_OF_A : own.m.size, columns = own.carried ? COLUMNS : own.n.size;
    for (ix number = 0; number < batch.size; number++) {
        go_to(tile, batch, number, own.batch);
        for (own.m_first = 0; own.m_first < own.m.size; own.m_first = own.m_end) {
            own.m_end = MIN(own.m_first + rows, own.m.size);
            for (own.n_first = 0; own.n_first < own.n.size; own.n_first = own.n_end) {
                own.n_end = MIN(own.n_first + columns, own.n.size);
                add_passes(&own);
            }
        }
    }
}
