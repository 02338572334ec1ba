// Attention takes a block of queries at a time, so that their scores stay in the core's cache from product to product.
#include "products.h"

// This says where one head of one sequence has its rows, its dropout mask and its saved weights.
typedef struct {
    size query, queries, key, keys, mask, weights;
} Head;

typedef struct {
    Call call;
    TENSOR_OF(Head) table;               // [sequences, heads]
    size sequences, heads, group, width;  // A head of the keys serves a group of the queries' heads.
    size behind, ahead, block;
    Matrix query, key, value, context;  // [rows, heads * width]
    Matrix bias;                        // [heads * bias_rows, keys]
    size bias_rows;
    Mask mask;
    double scale;
    Matrix weights;  // Where none are saved, the backward pass computes them again.
    Matrix scratch;  // a row for each worker
    Matrix d_context, d_query, d_key, d_value, d_bias;
} Attention;

// These are some rows of one head's matrix of scores, cut to the columns within their reach.
typedef struct {
    const Head *head;
    size index, top, rows, left, columns;
} Block;

static const Matrix NOTHING;

// The odd length keeps a column from falling into a few sets of the cache. compiled_attention.py has it too.
INLINE size row_length(const Head *head) { return round_up(head->keys, 32) + 16; }

INLINE Block block_at(const Attention *a, size sequence, size index, size top) {
    const Head *head = a->table.data + sequence * a->heads + index;
    size rows = least(a->block, head->queries - top), position = top + head->keys - head->queries;
    size left = position > a->behind ? (position - a->behind) / PANEL * PANEL : 0;
    return (Block){head, index, top, rows, left, least(head->keys, position + rows + a->ahead) - left};
}

INLINE Matrix at_queries(const Attention *a, Matrix rows, Block b) {
    return from(rows, b.head->query + b.top, b.index * a->width);
}

INLINE Matrix at_keys(const Attention *a, Matrix rows, Block b) {
    return from(rows, b.head->key + b.left, b.index / a->group * a->width);
}

INLINE float *bias_row(const Attention *a, Matrix bias, Block b, size i) {
    return from(bias, b.index * a->bias_rows + b.top + i, b.left).data;
}

INLINE const uint8_t *mask_row(const Attention *a, Block b, size i) {
    return a->mask.data ? a->mask.data + b.head->mask + (b.top + i) * b.head->keys + b.left : 0;
}

INLINE Matrix weights_of(const Attention *a, Block b, Matrix spare) {
    return a->weights.data ? from((Matrix){a->weights.data + b.head->weights, spare.down, 1}, b.top, b.left) : spare;
}

// These two give a block's mask and its saved weights, or with a `later` of 1, those of the block that follows it.
INLINE Soon mask_soon(const Attention *a, Block b, size later) {
    return (Soon){mask_row(a, b, later * b.rows), a->block * b.head->keys};
}

INLINE Soon weights_soon(const Attention *a, Block b, size later) {
    size length = row_length(b.head), first = b.head->weights + (b.top + later * b.rows) * length;
    return (Soon){a->weights.data ? a->weights.data + first : 0, a->block * length * sizeof(float)};
}

// A head's rows lie too far apart for the processor to foresee them, so this fetches one of the next block's.
INLINE void fetch_next(const Attention *a, Matrix rows, Block b, size i) {
    const float *row = from(at_queries(a, rows, b), b.rows + i, 0).data;
    for (size j = 0; row && j < a->width; j += 16) __builtin_prefetch(row + j, 0, 2);
}

// Writes the softmax of the block's scores to `weights`. What dropout leaves of them replaces the scores.
static void weigh(const Attention *a, Block b, const float *key_panels, Matrix scores, Matrix weights) {
    size end = round_up(b.columns, LANES);
    product(scores, NOTHING, at_queries(a, a->query, b), key_panels + b.left * a->width, a->width, b.rows, a->width,
            end, weights_soon(a, b, 0));
    float shifts[b.rows], factors[b.rows];  // Each loop takes all rows, so that the processor can overlap them.
    for (size i = 0; i < b.rows; i++) {
        float *row = from(scores, i, 0).data, *bias = bias_row(a, a->bias, b, i);
        size position = b.top + i + b.head->keys - b.head->queries - b.left;
        for (size j = 0; bias && j < end; j += LANES)
            store(row + j, load(row + j) + load_some(bias + j, b.columns - j));
        for (size j = 0; j < position - a->behind; j++) row[j] = -INFINITE;
        for (size j = least(b.columns, position + a->ahead + 1); j < end; j++) row[j] = -INFINITE;
    }
    for (size i = 0; i < b.rows; i++) {
        float *row = from(scores, i, 0).data;
        floats highest = all(-INFINITE);
        for (size j = 0; j < end; j += LANES) highest = greater(highest, load(row + j));
        shifts[i] = max_of(highest);
    }
    for (size i = 0; i < b.rows; i++) {
        float *row = from(scores, i, 0).data;
        floats total = {0};
        fetch_next(a, a->query, b, i), fetch_next(a, a->context, b, i);
        for (size j = 0; j < end; j += LANES) {
            floats power = power_of_two((load(row + j) - shifts[i]) * LOG2_E);
            store(row + j, power);
            total += power;
        }
        factors[i] = 1 / sum_of(total);
    }
    for (size i = 0; i < b.rows; i++) {
        float *row = from(scores, i, 0).data, *to = from(weights, i, 0).data, scale = a->scale;
        const uint8_t *mask = mask_row(a, b, i);
        for (size j = 0; j < end; j += LANES) {
            floats weight = load(row + j) * factors[i];
            store(to + j, weight);
            if (mask) store(row + j, kept(weight * scale, mask + j));
        }
    }
}

static void forward(const Attention *a, size sequence, size first, float *scratch) {
    Block b = block_at(a, sequence, first, 0);
    size keys = b.head->keys, width = a->width, length = row_length(b.head), room = length * round_up(width, PANEL);
    float *key_panels = scratch, *value_panels = scratch + room;
    Matrix scores = {scratch + 2 * room, length, 1};
    b.left = 0;
    pack(key_panels, transposed(at_keys(a, a->key, b)), width, keys);
    pack(value_panels, at_keys(a, a->value, b), keys, width);
    for (size index = first; index < first + a->group; index++)
        for (size top = 0; top < b.head->queries; top += a->block) {
            b = block_at(a, sequence, index, top);
            weigh(a, b, key_panels, scores, weights_of(a, b, scores));
            product(at_queries(a, a->context, b), NOTHING, scores, value_panels + b.left * PANEL, keys, b.rows,
                    b.columns, width, mask_soon(a, b, 1));
        }
}

// Turns the gradients of the dropped weights into those of the scores, and writes the dropped weights.
static void unweigh(const Attention *a, Block b, Matrix weights, Matrix slopes, Matrix dropped) {
    for (size i = 0; i < b.rows; i++) {
        // Softmax subtracts the weighted mean of a row's gradients. That equals gradient . context, which is cheaper.
        float *context = from(at_queries(a, a->context, b), i, 0).data;
        float *d_context = from(at_queries(a, a->d_context, b), i, 0).data;
        fetch_next(a, a->query, b, i), fetch_next(a, a->d_query, b, i);
        fetch_next(a, a->context, b, i), fetch_next(a, a->d_context, b, i);
        floats terms = {0};
        for (size j = 0; j < a->width; j += LANES)
            terms += load_some(context + j, a->width - j) * load_some(d_context + j, a->width - j);
        float mean = sum_of(terms), scale = a->scale, *d_bias = bias_row(a, a->d_bias, b, i);
        float *row = from(weights, i, 0).data, *slope = from(slopes, i, 0).data, *left = from(dropped, i, 0).data;
        const uint8_t *mask = mask_row(a, b, i);
        for (size j = 0; j < b.columns; j += LANES) {
            floats weight = load(row + j), remaining = mask ? kept(weight * scale, mask + j) : weight;
            store(left + j, remaining);
            store(slope + j, remaining * load(slope + j) - weight * mean);
        }
        for (size j = 0; d_bias && j < b.columns; j++) d_bias[j] += slope[j];
    }
}

// Adds scores' @ rows to the block's keys in `total`.
static void gather(const Attention *a, Block b, Matrix total, Matrix scores, Matrix rows, float *panels) {
    total = from(total, b.left, 0);
    pack(panels, at_queries(a, rows, b), b.rows, a->width);
    product(total, total, transposed(scores), panels, b.rows, b.columns, b.rows, a->width, (Soon){0});
}

static void copy(Matrix to, Matrix source, size rows, size columns) {
    for (size i = 0; i < rows; i++)
        for (size j = 0; j < columns; j += LANES)
            store_some(from(to, i, j).data, load_some(from(source, i, j).data, columns - j), columns - j);
}

static void backward(const Attention *a, size sequence, size first, float *scratch) {
    Block b = block_at(a, sequence, first, 0);
    size keys = b.head->keys, width = a->width, length = row_length(b.head), room = length * round_up(width, PANEL);
    float *key_panels = scratch, *value_panels = scratch + room, *key_rows = scratch + 2 * room;
    Matrix dropped = {scratch + 3 * room, length, 1}, slopes = from(dropped, a->block, 0);
    float *query_rows = from(slopes, a->block, 0).data;
    Matrix d_key = {query_rows + a->block * round_up(width, PANEL), width, 1}, d_value = from(d_key, keys, 0);
    memset(d_key.data, 0, 2 * keys * width * sizeof(float));
    b.left = 0;
    if (!a->weights.data) pack(key_panels, transposed(at_keys(a, a->key, b)), width, keys);
    pack(value_panels, transposed(at_keys(a, a->value, b)), width, keys);
    pack(key_rows, at_keys(a, a->key, b), keys, width);
    for (size index = first; index < first + a->group; index++)
        for (size top = 0; top < b.head->queries; top += a->block) {
            b = block_at(a, sequence, index, top);
            if (!a->weights.data) weigh(a, b, key_panels, dropped, dropped);
            product(slopes, NOTHING, at_queries(a, a->d_context, b), value_panels + b.left * width, width, b.rows,
                    width, round_up(b.columns, LANES), mask_soon(a, b, 0));
            unweigh(a, b, weights_of(a, b, dropped), slopes, dropped);
            if (a->d_query.data)
                product(at_queries(a, a->d_query, b), NOTHING, slopes, key_rows + b.left * PANEL, keys, b.rows,
                        b.columns, width, weights_soon(a, b, 1));
            if (a->d_key.data) gather(a, b, d_key, slopes, a->query, query_rows);
            if (a->d_value.data) gather(a, b, d_value, dropped, a->d_context, query_rows);
        }
    b.left = 0;
    if (a->d_key.data) copy(at_keys(a, a->d_key, b), d_key, keys, width);
    if (a->d_value.data) copy(at_keys(a, a->d_value, b), d_value, keys, width);
}

// One worker does all that adds to the same gradient, so the result does not depend on the number of threads.
void attend(const Attention *a, size worker) {
    size groups = a->heads / a->group;
    for (size task = 0; task < a->sequences * groups; task++)
        if ((a->d_bias.data ? task % groups : task) % a->call.workers == worker)
            (a->d_context.data ? backward : forward)(a, task / groups, task % groups * a->group,
                                                     from(a->scratch, worker, 0).data);
}
