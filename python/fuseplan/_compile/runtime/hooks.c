// The hooks on a CPU: a thread for each core, which does each piece of work at once.
// With -DFP_COUNT they also count bytes and multiply-accumulates.
#define _POSIX_C_SOURCE 200809L
#include "hooks.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

enum { SPINS = 2000, LINE = 64, SHORT_ROW = 2048, AHEAD = 6, STACK_BYTES = 8 << 20 };

typedef struct {
    void (*program)(fp_core *);
    atomic_int arrived, meetings;
    atomic_int start;  // 1 once every thread exists, and -1 if one could not be made
} team;

static void wait_while(atomic_int *value, int old) {
    for (int spins = 0; atomic_load(value) == old;)
        if (spins < SPINS) spins++;
        else sched_yield();
}

static void *work(void *argument) {
    fp_core core = *(fp_core *)argument;  // on its own stack, so that cores share no cache line
    team *all = core.team;
    wait_while(&all->start, 0);
    if (all->start > 0) all->program(&core);
    ((fp_core *)argument)->report = core.report;
    return NULL;
}

fp_report fp_launch(fp_core first, void (*program)(fp_core *)) {
    team all = {.program = program};
    fp_core cores[first.cores];
    pthread_t threads[first.cores];
    pthread_attr_t roomy;  // some systems give a thread less stack than a product takes
    if (pthread_attr_init(&roomy) || pthread_attr_setstacksize(&roomy, STACK_BYTES)) return (fp_report){.fault = FP_NO_THREADS};
    int made = 0;
    for (first.team = &all; made < first.cores; made++) {
        first.id = made;
        cores[made] = first;
        if (made && pthread_create(&threads[made], &roomy, work, &cores[made])) break;
    }
    pthread_attr_destroy(&roomy);
    all.start = made == first.cores ? 1 : -1;
    work(&cores[0]);
    fp_report total = {.fault = made == first.cores ? 0 : FP_NO_THREADS};
    for (int id = 0; id < made; id++) {
        if (id) pthread_join(threads[id], NULL);
        total.dram_bytes += cores[id].report.dram_bytes;
        total.link_bytes += cores[id].report.link_bytes;
        total.macs += cores[id].report.macs;
        if (!total.fault) total.fault = cores[id].report.fault;
    }
    return total;
}

void fp_meet(fp_core *core) {
    team *all = core->team;
    const int meeting = all->meetings;
    if (++all->arrived < core->cores) {
        wait_while(&all->meetings, meeting);
    } else {
        all->arrived = 0;
        all->meetings++;
    }
}

void fp_wave(fp_core *core) { (void)core; }

void fp_issue(fp_core *core, int site, fp_unit unit, int count, const fp_wait *waits) {
    (void)core, (void)site, (void)unit, (void)count, (void)waits;
}

#ifdef FP_COUNT
static void count_move(fp_core *core, const fp_move *move) {
    const ix bits = move->bits, unit = move->memory == FP_DRAM ? core->burst_bytes : 1;
#define UNITS(bits) (((bits) + 8 * unit - 1) / (8 * unit))
    ix elements = 1, span = 1, row = 1, strided = UNITS(bits);
    for (int axis = move->axes - 1; axis >= 0; axis--) {
        const ix length = move->length[axis], stride = move->far.stride[axis];
        if (row == elements && stride == row) row *= length;
        elements *= length;
        span += (length - 1) * stride;
        strided = strided * length < UNITS(span * bits) ? strided * length : UNITS(span * bits);
    }
    ix units = 0;
    if (move->shape == FP_STRIDED && elements) units = strided;
    if (move->shape == FP_ROWS && elements) units = elements / row * UNITS(row * bits);
    if (move->shape == FP_OPEN || move->shape == FP_RUN) core->open_bits += elements * bits;
    if (move->shape == FP_RUN) units = UNITS(core->open_bits), core->open_bits = 0;
    *(move->memory == FP_DRAM ? &core->report.dram_bytes : &core->report.link_bytes) += units * unit;
}
#endif

typedef struct { ix length, to, from; } axis;

static void copy_row(fp_box to, fp_box from, axis row) {
    const ix bits = FP_BITS(to.type);
    ix done = 0;
    if (to.type == from.type && row.to == 1 && row.from == 1 && (to.at * bits | from.at * bits) % 8 == 0) {
        done = bits % 8 ? row.length / 8 * 8 : row.length;
        memcpy((char *)to.base + to.at * bits / 8, (char *)from.base + from.at * bits / 8, (size_t)(done * bits / 8));
    } else if (to.type == FP_FLOAT(32) && from.type == FP_FLOAT(32)) {
        for (; done < row.length; done++)
            ((fp_float32 *)to.base)[to.at + done * row.to] = ((fp_float32 *)from.base)[from.at + done * row.from];
    }
    for (; done < row.length; done++)
        fp_put(to.base, to.type, to.at + done * row.to, fp_get(from.base, from.type, from.at + done * row.from));
}

// A short row ends before the processor has learnt to fetch ahead, so that is done here, on the side
// that has the gaps. All is in bytes.
static void copy_short_rows(char *to, const char *from, axis rows, ix bytes) {
    for (ix i = 0; i < rows.length; i++, to += rows.to, from += rows.from) {
        if (i + AHEAD < rows.length) {
            const char *later = rows.to > rows.from ? to + AHEAD * rows.to : from + AHEAD * rows.from;
            for (ix at = 0; at < bytes; at += LINE) __builtin_prefetch(later + at);
            __builtin_prefetch(later + bytes - 1);
        }
        memcpy(to, from, (size_t)bytes);
    }
}

static void copy(fp_box to, fp_box from, const axis *own, int inner) {
    const ix size = FP_BITS(to.type) / 8;
    if (!inner) {
        copy_row(to, from, *own);
    } else if (inner == 1 && to.type == from.type && FP_BITS(to.type) % 8 == 0 && own[1].to == 1 && own[1].from == 1 &&
               own[1].length * size <= SHORT_ROW) {
        const axis rows = {own->length, own->to * size, own->from * size};
        copy_short_rows((char *)to.base + to.at * size, (char *)from.base + from.at * size, rows, own[1].length * size);
    } else {
        for (ix i = 0; i < own->length; i++, to.at += own->to, from.at += own->from) copy(to, from, own + 1, inner - 1);
    }
}

void fp_transfer(fp_core *core, const fp_move *move) {
#ifdef FP_COUNT
    count_move(core, move);
#endif
    (void)core;
    if (!move->near.base) return;
    const bool loads = move->direction == FP_LOAD;
    const fp_box to = loads ? move->near : move->far, from = loads ? move->far : move->near;
    // Axes that lie end to end on both sides become one.
    axis axes[FP_AXES] = {{1, 1, 1}};
    int last = 0;
    for (int at = 0; at < move->axes; at++) {
        axis own = {move->length[at], to.stride[at], from.stride[at]};
        if (own.length <= 0) return;
        if (own.length == 1) continue;
        const bool joins = axes[last].to == own.to * own.length && axes[last].from == own.from * own.length;
        if (joins || axes[last].length == 1) own.length *= axes[last].length;
        else last++;
        axes[last] = own;
    }
    copy(to, from, axes, last);
}

void fp_product(fp_core *core, const fp_tile *tile) {
#ifdef FP_COUNT
    ix points = 1;
    for (int rank = 0; rank < tile->ranks; rank++) points *= tile->length[rank];
    core->report.macs += points;
#endif
    (void)core;
    fp_portable_product(tile);
}
