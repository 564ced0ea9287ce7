/* Sorts unsigned 32-bit numbers, in the processor's byte order. */
#pragma once
#include <dandelion.h>

enum { RANGES = 16 };

static inline size_t count_of(dandelion_item chunk) {
    if (chunk.size % sizeof(uint32_t) != 0) dandelion_fail("a chunk must hold whole numbers of 4 bytes");
    return chunk.size / sizeof(uint32_t);
}

/* A merge sort. The result is at `from`, or in new memory. */
static inline uint32_t *sort(uint32_t *from, size_t count) {
    uint32_t *to = dandelion_alloc(count * sizeof *to);
    for (size_t width = 1; width < count; width *= 2) {
        for (size_t start = 0; start < count; start += 2 * width) {
            size_t middle = count - start < width ? count : start + width;
            size_t end = count - middle < width ? count : middle + width;
            size_t left = start, right = middle, next = start;
            while (left < middle && right < end) {
                bool takes_right = from[right] < from[left];
                to[next++] = takes_right ? from[right] : from[left];
                right += takes_right, left += !takes_right;
            }
            while (left < middle) to[next++] = from[left++];
            while (right < end) to[next++] = from[right++];
        }
        uint32_t *sorted = to;
        to = from, from = sorted;
    }
    return from;
}
