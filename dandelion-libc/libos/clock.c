/*
 * A virtual clock. It starts at the call's time, advances a little at each reading, and jumps to the
 * end of each wait. `wasm/system/clock.rs` of the drivers gives a module the same.
 */
#include "libos.h"

#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/times.h>

/* In nanoseconds. The monotonic and CPU clocks never show less than a second. */
enum { READING = 1000, SECOND = 1000000000, TICK = SECOND / 100 };
static const int64_t EPOCH = (int64_t)YEAR_2000 * SECOND;

static struct {
    int64_t wall, monotonic, cpu;
} now EVERY_CALL;

static int64_t sum(int64_t time, int64_t duration) { return duration > INT64_MAX - time ? INT64_MAX : time + duration; }

/* At the start of the program, and again at that of the call. */
void set_clock(void) {
    if ((manifest.flags & DETERMINISTIC) && now.cpu != 0) return;
    now.wall = manifest.flags & DETERMINISTIC ? EPOCH : (int64_t)implicit.time;
    now.cpu = (int64_t)larger(SECOND, (size_t)now.cpu);
    /* It follows the wall clock, since programs seed generators from it, but never goes back. */
    int64_t uptime = now.wall > EPOCH ? now.wall - EPOCH + SECOND : SECOND;
    if (uptime > now.monotonic) now.monotonic = uptime;
}

static void advance(int64_t duration) {
    if (manifest.flags & FROZEN) return;
    now.wall = sum(now.wall, duration);
    now.monotonic = sum(now.monotonic, duration);
}

static const int64_t *clock_of(long id) {
    if (id == CLOCK_REALTIME || id == CLOCK_REALTIME_COARSE || id == CLOCK_REALTIME_ALARM || id == CLOCK_TAI) return &now.wall;
    return id < 0 || id == CLOCK_PROCESS_CPUTIME_ID || id == CLOCK_THREAD_CPUTIME_ID ? &now.cpu : &now.monotonic;
}

static void observe_clock(void) {
    /* A deterministic clock owes nothing to the call, so start-up can go on. */
    if (manifest.flags & DETERMINISTIC) {
        note_asked(ASKED_CLOCK);
    } else {
        observe(ASKED_CLOCK);
    }
}

static struct timespec read_clock(long id) {
    observe_clock();
    int64_t time = *clock_of(id);
    advance(READING);
    if (!(manifest.flags & FROZEN)) now.cpu += READING;
    return (struct timespec){time / SECOND, time % SECOND};
}

long wait_for(const struct timespec *time, long clock, bool is_deadline) {
    if (time->tv_sec < 0 || time->tv_nsec < 0 || time->tv_nsec >= SECOND) return -EINVAL;
    int64_t duration = time->tv_sec < INT64_MAX / SECOND ? time->tv_sec * SECOND + time->tv_nsec : INT64_MAX;
    if (is_deadline) {
        observe_clock();
        duration -= *clock_of(clock);
    }
    if (duration > 0) advance(duration);
    return 0;
}

long serve_clock(long number, const long *arguments) {
    long a = arguments[0], b = arguments[1], c = arguments[2];
    struct timespec time;
    switch (number) {
    case SYS_clock_gettime: *(struct timespec *)b = read_clock((int)a); return 0;
    case SYS_gettimeofday:
        time = read_clock(CLOCK_REALTIME);
        if (a != 0) *(struct timeval *)a = (struct timeval){time.tv_sec, time.tv_nsec / 1000};
        if (b != 0) *(struct timezone *)b = (struct timezone){0};
        return 0;
    case SYS_times:
        time = read_clock(CLOCK_MONOTONIC);
        if (a != 0) *(struct tms *)a = (struct tms){.tms_utime = (now.cpu - SECOND) / TICK};
        return time.tv_sec * (SECOND / TICK) + time.tv_nsec / TICK;
    case SYS_nanosleep: return wait_for((const struct timespec *)a, CLOCK_MONOTONIC, false);
    case SYS_clock_nanosleep: return wait_for((const struct timespec *)c, (int)a, b & TIMER_ABSTIME);
    default: return now.monotonic; /* DANDELION_SYS_DEADLINE_BASE */
    }
}
