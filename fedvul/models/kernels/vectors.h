// The kernels are written in the vector types of GCC and Clang, at the width of the processor that they are built for.
#pragma once
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX2__)
#define LANES 8
#else
#define LANES 4
#endif

// Arrays stay in registers only if every loop over them is unrolled.
#if defined(__clang__)
#define UNROLLED _Pragma("unroll")
#else
#define UNROLLED _Pragma("GCC unroll 8")
#endif

#define INLINE static inline __attribute__((always_inline))
#define INFINITE __builtin_inff()
#define LOG2_E 1.442695041f

typedef int64_t size;
typedef float floats __attribute__((vector_size(4 * LANES)));
typedef int32_t ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t words __attribute__((vector_size(4 * LANES)));

// `run` passes each tensor in this form. The item in row i and column j is at data[i * down + j * across].
#define TENSOR_OF(type) struct { type *data; size down, across; }
typedef TENSOR_OF(float) Matrix;
typedef TENSOR_OF(uint8_t) Mask;

// A kernel's arguments begin with this.
typedef struct {
    void (*kernel)(const void *arguments, size worker);
    size workers;
} Call;

INLINE size least(size a, size b) { return a < b ? a : b; }
INLINE size round_up(size count, size unit) { return (count + unit - 1) / unit * unit; }

// Returns where one of so many equal parts of `count` begins, at a multiple of `unit`.
INLINE size part_start(size count, size unit, size part, size parts) {
    return least(count, round_up(count, unit) / unit * part / parts * unit);
}

INLINE floats all(float value) { return value - (floats){0}; }
INLINE floats choose(ints where, floats yes, floats no) { return (floats)((where & (ints)yes) | (~where & (ints)no)); }

INLINE floats greater(floats a, floats b) {
    for (int lane = 0; lane < LANES; lane++) a[lane] = a[lane] > b[lane] ? a[lane] : b[lane];
    return a;
}

// Reads at most `count` numbers, and fills the remaining lanes with zeros.
INLINE floats load_some(const float *from, size count) {
    floats vector;
    if (count >= LANES) return memcpy(&vector, from, sizeof vector), vector;
    float padded[LANES] = {0};
    if (count > 0) memcpy(padded, from, count * sizeof(float));
    return memcpy(&vector, padded, sizeof vector), vector;
}

INLINE void store_some(float *to, floats vector, size count) {
    floats copy = vector;
    if (count >= LANES) memcpy(to, &vector, sizeof vector);
    else if (count > 0) memcpy(to, &copy, count * sizeof(float));
}

INLINE floats load(const float *from) { return load_some(from, LANES); }
INLINE void store(float *to, floats vector) { store_some(to, vector, LANES); }

// Zeroes the lanes whose byte of a dropout mask is 0.
INLINE floats kept(floats vector, const uint8_t *mask) {
    ints bytes;
    for (int lane = 0; lane < LANES; lane++) bytes[lane] = mask[lane];
    return (floats)((ints)vector & -bytes);
}

INLINE float sum_of(floats vector) {
    float lanes[LANES];
    store(lanes, vector);
    UNROLLED for (int half = LANES / 2; half; half /= 2)
        for (int lane = 0; lane < half; lane++) lanes[lane] += lanes[lane + half];
    return lanes[0];
}

INLINE float max_of(floats vector) {
    float lanes[LANES];
    store(lanes, vector);
    UNROLLED for (int half = LANES / 2; half; half /= 2)
        for (int lane = 0; lane < half; lane++)
            lanes[lane] = lanes[lane] > lanes[lane + half] ? lanes[lane] : lanes[lane + half];
    return lanes[0];
}

// Returns 2 ** x for x <= 0. Tiny results become 0, since denormal numbers are slow.
INLINE floats power_of_two(floats x) {
    const float rounder = 0x1.8p23f;  // Adding this leaves the nearest integer in the lowest bits.
    floats shifted = x + rounder, rest = x - (shifted - rounder);
    // This polynomial has the least relative error from -1/2 to 1/2, which is below 1e-7.
    floats series = 0.0555073374f + rest * (0.00967151265f + rest * 0.00132647271f);
    series = 1.f + rest * (0.693146978f + rest * (0.240222421f + rest * series));
    floats power = series * (floats)(((words)shifted + 127) << 23);
    return (floats)((ints)power & ~(x < -90.f));
}
