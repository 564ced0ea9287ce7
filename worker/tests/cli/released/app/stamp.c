/* Prints its input, two readings of the wall clock, one of the monotonic clock and 16 random bytes. */
#include <stdint.h>
#include <time.h>
#include <unistd.h>

static char line[1024], *end = line;

static void hex(uint64_t number) {
    *end++ = ' ';
    for (int shift = 60; shift >= 0; shift -= 4) *end++ = "0123456789abcdef"[number >> shift & 15];
}

static void reading(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    hex((uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec);
}

int main(void) {
    uint64_t random[2];
    for (ssize_t count; (count = read(0, end, (size_t)(line + 512 - end))) > 0;) end += count;
    reading(CLOCK_REALTIME);
    reading(CLOCK_REALTIME);
    reading(CLOCK_MONOTONIC);
    if (getentropy(random, sizeof random) != 0) return 1;
    hex(random[0]);
    hex(random[1]);
    return write(1, line, (size_t)(end - line)) != end - line;
}
