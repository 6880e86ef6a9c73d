// What model.c is written in.
#ifndef FUSEPLAN_PROGRAM_H
#define FUSEPLAN_PROGRAM_H

#include "hooks.h"

// GCC 12 can rewrite a loop's addresses as offsets from 0, take those for null pointers, and then drop
// every call of the function. Whatever the flags, this keeps it from looking inside.
#ifndef __clang__
#define SITE static __attribute__((noipa))
#else
#define SITE static
// A loop that it cannot vectorise is no fault.
#pragma clang diagnostic ignored "-Wpass-failed"
#endif

// A site's function does its instruction number `n`, for one core's tile.
#define SITE_ARGUMENTS fp_core *core __attribute__((unused)), ix n __attribute__((unused))

// One of the pointers that the kernel was called with.
#define DRAM(number) ((char *)core->dram[number])

#define IX(...) ((const ix[]){__VA_ARGS__})

// An instruction of a site, on a unit, and its waits.
#define ISSUE(site, unit) fp_issue(core, site, unit, 0, NULL)
#define AFTER(site, unit, ...) \
    do { \
        static const fp_wait waits[] = {__VA_ARGS__}; \
        fp_issue(core, site, unit, sizeof waits / sizeof *waits, waits); \
    } while (0)

// Stands before an instruction that touches what other cores do. Those of one kind cannot clash,
// unless that is ALONE. Otherwise the cores meet between two of them.
enum { NO_ACCESS, ALONE, READING };
FP_INLINE void fp_access(fp_core *core, int kind) {
    if (core->last_access != NO_ACCESS && (kind != core->last_access || kind == ALONE)) fp_meet(core);
    core->last_access = kind;
}

FP_INLINE void fp_end_kernel(fp_core *core) {
    fp_meet(core);
    core->last_access = NO_ACCESS;
}

// The greatest of `count` floats and `least`, and their sum. Four vectors are kept, since each step
// must wait for the one before on the same vector.
#define FP_REDUCE(first, combine) \
    float lanes[32]; \
    ix at = 0; \
    FP_EACH(32) lanes[i] = first; \
    for (; at + 32 <= count; at += 32) FP_EACH(32) lanes[i] = combine(lanes[i], x[at + i]); \
    FP_EACH(16) lanes[i] = combine(lanes[i], lanes[i + 16]); \
    FP_EACH(8) lanes[i] = combine(lanes[i], lanes[i + 8]); \
    for (; at + 8 <= count; at += 8) FP_EACH(8) lanes[i] = combine(lanes[i], x[at + i]); \
    FP_EACH(4) lanes[i] = combine(lanes[i], lanes[i + 4]); \
    float result = combine(combine(lanes[0], lanes[1]), combine(lanes[2], lanes[3])); \
    for (ix left = count % 8; left > 0; left--) result = combine(result, x[count - left]); \
    return result
#define FP_EACH(count) _Pragma("GCC unroll 4") for (int i = 0; i < count; i++)
FP_INLINE float fp_greater(float a, float b) { return b > a ? b : a; }
FP_INLINE float fp_plus(float a, float b) { return a + b; }
__attribute__((unused, noinline)) static float fp_greatest(const fp_float32 *x, ix count, float least) {
    FP_REDUCE(least, fp_greater);
}
__attribute__((unused, noinline)) static float fp_total(const fp_float32 *x, ix count) {
    FP_REDUCE(-0.f, fp_plus);  // plain zeros would be written by a slow memset
}

// Leaves of the numbers from `*low` until `*high` those for which `at + step * i` is in `range(size)`.
FP_INLINE void fp_narrow(ix at, ix step, ix size, ix *low, ix *high) {
    if (step < 0) at = size - 1 - at, step = -step;
    const ix first = at >= 0 ? 0 : step ? (step - 1 - at) / step : *high;
    const ix end = at >= size ? 0 : step ? (size + step - 1 - at) / step : *high;
    if (first > *low) *low = first < *high ? first : *high;
    if (end < *high) *high = end > *low ? end : *low;
}

// A computed index, which counts from the end if it is negative. One out of range is reported, as
// the fault of this `number`, and picks the first.
FP_INLINE ix fp_pick(fp_core *core, double pick, ix size, int number) {
    if (pick >= (double)-size && pick < (double)size && pick == floor(pick)) return (ix)pick + (pick < 0 ? size : 0);
    core->report.fault = number;
    return 0;
}

#endif
