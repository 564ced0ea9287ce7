/* Writes and reads a large item. Compiled once, and linked into both the function and its baseline. */
#include "pass.h"

typedef uint64_t pair __attribute__((vector_size(16), aligned(8)));

void fill(uint64_t *words, size_t count) {
    pair next = {1, 2};
    for (size_t i = 0; i + 2 <= count; i += 2, next += 2) *(pair *)(words + i) = next;
}

uint64_t sum(const uint64_t *words, size_t count) {
    pair total = {0, 0};
    for (size_t i = 0; i + 2 <= count; i += 2) total += *(const pair *)(words + i);
    return total[0] + total[1];
}
