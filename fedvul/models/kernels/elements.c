// Dropout and GELU treat each number of a contiguous tensor alone.
#include "vectors.h"

typedef struct {
    uint64_t a, b, c, counter;
} Sfc64;

INLINE uint64_t next(Sfc64 *s) {
    uint64_t output = s->a + s->b + s->counter++;
    *s = (Sfc64){s->b ^ s->b >> 11, s->c + (s->c << 3), (s->c << 24 | s->c >> 40) + output, s->counter};
    return output;
}

INLINE uint32_t folded(uint32_t word) { return word ^ word >> 16; }

INLINE uint32_t hashed(uint32_t word, uint32_t *key, uint32_t factor) {
    word ^= *key;
    return folded(word * (*key *= factor));
}

// Returns the generator of numpy.random.SFC64(seed), which in Python takes longer to make than a mask does to draw.
INLINE Sfc64 seeded(uint64_t seed) {
    uint32_t pool[4] = {seed, seed >> 32}, key = 0x43b0d7e5, final_key = 0x8b51f9dd;
    for (int i = 0; i < 4; i++) pool[i] = hashed(pool[i], &key, 0x931e8875);
    for (int i = 0; i < 4; i++)
        for (int j = 0; j < 4; j++)
            if (i != j) pool[j] = folded(0xca01f9dd * pool[j] - 0x4973f715 * hashed(pool[i], &key, 0x931e8875));
    uint64_t state[3] = {0};
    for (int i = 0; i < 6; i++) state[i / 2] |= (uint64_t)hashed(pool[i % 4], &final_key, 0x58f38ded) << i % 2 * 32;
    Sfc64 generator = {state[0], state[1], state[2], 1};
    for (int i = 0; i < 12; i++) next(&generator);
    return generator;
}

typedef struct {
    Call call;
    Mask mask;
    size count, seed, cut;
} Draw;

// Draws the mask that `Masks` of dropout.py draws, which keeps a number if its 16-bit word is at least `cut`.
void draw(const Draw *d, size worker) {
    Sfc64 generator = seeded(d->seed);
    uint16_t drawn[1024], cut = d->cut;
    for (size done = 0; done < d->count; done += 1024) {
        size count = least(1024, d->count - done);
        for (size i = 0; i < count; i += 4) memcpy(drawn + i, &(uint64_t){next(&generator)}, sizeof(uint64_t));
        uint8_t *mask = d->mask.data + done;
        for (size i = 0; i < count; i++) mask[i] = drawn[i] >= cut;
    }
}

typedef struct {
    Call call;
    Matrix out, values;
    Mask mask;
    size count;
    double scale;
} Drop;

void drop(const Drop *d, size worker) {
    size first = part_start(d->count, 64, worker, d->call.workers);
    size end = part_start(d->count, 64, worker + 1, d->call.workers);
    float *restrict out = d->out.data, scale = d->scale;
    for (size i = first; i < end; i++) out[i] = d->mask.data[i] * d->values.data[i] * scale;
}

typedef struct {
    Call call;
    Matrix out, values, gradient;
    size count;
} Gelu;

// GELU is x times the normal distribution function, whose tail is formula 26.2.17 of Abramowitz and Stegun.
// With a `gradient`, this gives the backward pass.
void gelu(const Gelu *g, size worker) {
    const float *values = g->values.data, *gradient = g->gradient.data;
    float *out = g->out.data;
    size end = part_start(g->count, LANES, worker + 1, g->call.workers);
    for (size i = part_start(g->count, LANES, worker, g->call.workers); i < end; i += LANES) {
        floats x = load_some(values + i, end - i), density = power_of_two(-LOG2_E / 2 * x * x - 1.32574806f);
        floats t = 1.f / (1.f + 0.2316419f * (floats)((ints)x & INT32_MAX));
        floats series = 0.31938153f + t * (-0.356563782f + t * (1.781477937f + t * (-1.821255978f + t * 1.330274429f)));
        floats tail = density * t * series, share = choose(x < 0.f, tail, 1.f - tail);
        store_some(out + i, gradient ? load_some(gradient + i, end - i) * (share + x * density) : x * share, end - i);
    }
}
