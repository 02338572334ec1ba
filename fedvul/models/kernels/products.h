// Dense layers and attention share these products of matrices.
#pragma once
#include "vectors.h"

// A tile of the result, of ROWS by PANEL numbers, stays in registers while it is summed.
#define ROWS (LANES == 8 ? 6 : 8)
#define PANEL (2 * LANES)

INLINE Matrix from(Matrix matrix, size row, size column) {
    if (matrix.data) matrix.data += row * matrix.down + column * matrix.across;
    return matrix;
}

INLINE Matrix transposed(Matrix matrix) { return (Matrix){matrix.data, matrix.across, matrix.down}; }

// This memory will be needed soon. A product fetches it into the cache while it computes, which costs no time.
typedef struct {
    const void *first;
    size bytes;
} Soon;

// Copies a right factor into panels of PANEL columns, each of `depth` rows, and pads the last with zeros.
void pack(float *panels, Matrix right, size depth, size columns);

// Sets out = start + left @ right. `start` may be `out`, or have no data; the rows of both are contiguous.
// The right factor's panels lie `panel_rows` rows apart.
void product(Matrix out, Matrix start, Matrix left, const float *panels, size panel_rows, size rows, size depth,
             size columns, Soon soon);
