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
#define FP_REDUCE(first, combine, combine_lanes) \
    const fp_octet *next = (const fp_octet *)x, start = first - (fp_octet){0}; \
    fp_octet own[4] = {start, start, start, start}; \
    for (; count >= 32; count -= 32) FP_UNROLLED for (int i = 0; i < 4; i++) own[i] = combine_lanes(own[i], *next), next++; \
    for (; count >= 8; count -= 8) own[0] = combine_lanes(own[0], *next), next++; \
    own[0] = combine_lanes(own[0], own[1]), own[2] = combine_lanes(own[2], own[3]); \
    const fp_octet all = combine_lanes(own[0], own[2]); \
    float result = combine(combine(combine(all[0], all[4]), combine(all[1], all[5])), \
                           combine(combine(all[2], all[6]), combine(all[3], all[7]))); \
    for (ix i = 0; i < count; i++) result = combine(result, ((const fp_float32 *)next)[i]); \
    return result
#define FP_GREATER_LANES(a, b) (fp_octet)((((b) > (a)) & (fp_octet_mask)(b)) | (~((b) > (a)) & (fp_octet_mask)(a)))
#define FP_PLUS(a, b) ((a) + (b))
FP_INLINE float fp_greater(float a, float b) { return b > a ? b : a; }
__attribute__((unused, noinline)) static float fp_greatest(const fp_float32 *x, ix count, float least) {
    FP_REDUCE(least, fp_greater, FP_GREATER_LANES);
}
__attribute__((unused, noinline)) static float fp_total(const fp_float32 *x, ix count) {
    FP_REDUCE(0.f, FP_PLUS, FP_PLUS);
}

// A computed index, which counts from the end if it is negative. One out of range is reported, as
// the fault of this `number`, and picks the first.
FP_INLINE ix fp_pick(fp_core *core, double pick, ix size, int number) {
    if (pick >= (double)-size && pick < (double)size && pick == floor(pick)) return (ix)pick + (pick < 0 ? size : 0);
    core->report.fault = number;
    return 0;
}

#endif
