#include <stddef.h>
#include <stdint.h>

/* Fills `matrix`, multiplies it by its transpose into `result`, and gives a checksum of that. */
uint64_t product(size_t size, int64_t *restrict matrix, int64_t *restrict result);
