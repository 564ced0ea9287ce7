#ifndef DANDELION_DIGITS_H
#define DANDELION_DIGITS_H

#include <stdint.h>

/* Room for any 64-bit number in decimal. */
enum { DIGITS = 20 };

/* Writes a number so that it ends at `end`, and returns its start. */
static inline char *format_number(char *end, int64_t number) {
    uint64_t rest = number < 0 ? -(uint64_t)number : (uint64_t)number;
    do {
        *--end = (char)('0' + rest % 10);
        rest /= 10;
    } while (rest > 0);
    if (number < 0) *--end = '-';
    return end;
}

#endif
