/* M × Mᵀ of a square matrix. Compiled once, and linked into both the function and its baseline. */
#include "product.h"

__attribute__((aligned(64))) uint64_t product(size_t size, int64_t *restrict matrix, int64_t *restrict result) {
    for (size_t i = 0; i < size * size; i++) matrix[i] = (int64_t)(i % 1021) - 500;
    uint64_t checksum = 0;
    for (size_t row = 0; row < size; row++) {
        for (size_t column = 0; column < size; column++) {
            int64_t sum = 0;
            for (size_t k = 0; k < size; k++) sum += matrix[row * size + k] * matrix[column * size + k];
            result[row * size + column] = sum;
        }
    }
    for (size_t i = 0; i < size * size; i++) checksum = checksum * 31 + (uint64_t)result[i];
    return checksum;
}
