// Each number of a product is summed in one order, so the result does not depend on the number of threads.
#include "products.h"

void pack(float *panels, Matrix right, size depth, size columns) {
    for (size first = 0; first < columns; first += PANEL, panels += depth * PANEL) {
        size count = least(PANEL, columns - first);
        const float *source = from(right, 0, first).data;
        if (count < PANEL) memset(panels, 0, depth * PANEL * sizeof(float));
        if (right.across == 1 && count == PANEL) {
            for (size i = 0; i < depth; i++) memcpy(panels + i * PANEL, source + i * right.down, PANEL * sizeof(float));
            continue;
        }
        for (size top = 0; top < depth; top += 16)  // a cache line of each column at a time
            for (size j = 0; j < count; j++)
                for (size i = top; i < least(top + 16, depth); i++)
                    panels[i * PANEL + j] = source[i * right.down + j * right.across];
    }
}

INLINE void finish(Matrix out, Matrix start, floats sum, size count) {
    store_some(out.data, start.data ? sum + load_some(start.data, count) : sum, count);
}

// A tile that is not `wide` has only the first of a panel's two vectors.
INLINE void tile(Matrix out, Matrix start, Matrix left, const float *panel, size rows, size depth, size columns,
                 bool wide, uintptr_t ahead, size stride) {
    floats first[ROWS], second[ROWS];
    const float *row[ROWS];
    UNROLLED for (int i = 0; i < ROWS; i++) {
        first[i] = second[i] = all(0);
        row[i] = left.data + least(i, rows - 1) * left.down;  // Beyond the last row, that one is summed again.
        __builtin_prefetch(out.data + least(i, rows - 1) * out.down, 1);
        __builtin_prefetch(out.data + least(i, rows - 1) * out.down + LANES, 1);
    }
    for (size step = 0; step < depth; step++) {
        __builtin_prefetch((void *)(ahead + step * stride), 0, 2);
        UNROLLED for (int i = 0; i < ROWS; i++) {
            first[i] += row[i][step * left.across] * load(panel + step * PANEL);
            if (wide) second[i] += row[i][step * left.across] * load(panel + step * PANEL + LANES);
        }
    }
    UNROLLED for (int i = 0; i < ROWS; i++) {
        if (i < rows) finish(from(out, i, 0), from(start, i, 0), first[i], columns);
        if (i < rows && wide) finish(from(out, i, LANES), from(start, i, LANES), second[i], columns - LANES);
    }
}

void product(Matrix out, Matrix start, Matrix left, const float *panels, size panel_rows, size rows, size depth,
             size columns, Soon soon) {
    size steps = round_up(rows, ROWS) / ROWS * round_up(columns, PANEL) / PANEL * depth;
    size stride = soon.first ? least(64, round_up(soon.bytes, steps) / steps) : left.across * (size)sizeof(float);
    uintptr_t ahead = (uintptr_t)soon.first;
    for (size i = 0; i < rows; i += ROWS)
        for (size j = 0; j < columns; j += PANEL, ahead += depth * stride) {
            // With nothing else to fetch, each tile fetches a row of the left factor for the tiles below.
            if (!soon.first) ahead = (uintptr_t)from(left, least(i + ROWS + j / PANEL % ROWS, rows - 1), 0).data;
            Matrix to = from(out, i, j), added = from(start, i, j), factor = from(left, i, 0);
            const float *panel = panels + j * panel_rows;
            size rest = columns - j;
            if (rest >= PANEL) tile(to, added, factor, panel, rows - i, depth, PANEL, true, ahead, stride);
            else if (rest > LANES) tile(to, added, factor, panel, rows - i, depth, rest, true, ahead, stride);
            else tile(to, added, factor, panel, rows - i, depth, rest, false, ahead, stride);
        }
}

typedef struct {
    Call call;
    Matrix out, start, left, right;
    size rows, depth, columns;
} Multiplication;

// A block of the right factor has this size, which stays in the core's cache.
enum { DEPTH = 384, COLUMNS = 256 };

void multiply(const Multiplication *m, size worker) {
    static _Thread_local float room[DEPTH * COLUMNS + 16];
    float *panels = room + -(uintptr_t)room % 64 / sizeof(float);  // at the start of a cache line
    // Workers divide the columns as far as that comes out even, since each has to pack its own, and then the rows.
    size blocks = round_up(m->columns, COLUMNS) / COLUMNS, across = m->call.workers;
    while (blocks % across || m->call.workers % across) across--;
    size down = m->call.workers / across, top = part_start(m->rows, ROWS, worker / across, down);
    size rows = part_start(m->rows, ROWS, worker / across + 1, down) - top;
    for (size j = worker % across * COLUMNS; rows && j < m->columns; j += across * COLUMNS)
        for (size step = 0; step < m->depth; step += DEPTH) {
            size depth = least(DEPTH, m->depth - step), columns = least(COLUMNS, m->columns - j);
            pack(panels, from(m->right, step, j), depth, columns);
            Matrix out = from(m->out, top, j), start = step ? out : from(m->start, top, j);
            product(out, start, from(m->left, top, step), panels, depth, rows, depth, columns, (Soon){0});
        }
}

// torch's pool of threads calls this with ranges of workers.
void share_out(size first, size end, const Call *call) {
    for (size worker = first; worker < end; worker++) call->kernel(call, worker);
}
