/* Makes calls and waits, as the line on standard input says. It uses the system calls, and not `dandelion.h`. */
#define _GNU_SOURCE
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#ifndef __wasm__
#include <poll.h>
#include <pthread.h>
#include <sys/mman.h>
#endif

#include "../../../../dandelion-libc/common/calls.h"

enum { TEXT = 512 };

static char *put(char *at, uint32_t number) {
    memcpy(at, &number, 4);
    return at + 4;
}

static uint32_t get(const char *at) {
    uint32_t number;
    memcpy(&number, at, 4);
    return number;
}

/* Starts a call with one item in its first input. */
static long start(const char *name, const char *text) {
    char request[2 * TEXT], *at = stpcpy(put(request, strlen(name)), name);
    at = stpcpy(put(put(put(put(put(put(at, 1), 1), 0), strlen(text)), 0), 0), text);
    long call = dandelion_syscall(DANDELION_SYS_CALL, (long)request, at - request, 0);
    if (call < 0) puts("it has no `calls`"), exit(0);
    return call;
}

/* Waits for a reply. `text` gets its first item, after the code if it is a failure. */
static char *finish(long call, char *text) {
    long size = dandelion_syscall(DANDELION_SYS_REPLY, call, 0, 0);
    char *reply = malloc(size);
    if (dandelion_syscall(DANDELION_SYS_REPLY, call, (long)reply, size) != size) abort();
    int code = get(reply);
    const char *item = reply + 12 + code;
    int has_item = get(reply + 4 + code) > 0 && get(item - 4) > 0, len = has_item ? get(item + 4) : 0;
    if (len >= TEXT) {
        snprintf(text, TEXT, "%d bytes", len);
    } else {
        snprintf(text, TEXT, "%.*s%s%.*s", code, reply + 4, code ? ": " : "", len, len ? item + 16 + get(item) : "");
    }
    free(reply);
    return text;
}

static char *call(const char *name, char *text) {
    return finish(start(name, text), text);
}

static long milliseconds(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec % 1000000 * 1000 + time.tv_nsec / 1000000;
}

static void sleep_for(long ms) {
    nanosleep(&(struct timespec){ms / 1000, ms % 1000 * 1000000}, 0);
}

static uint32_t next(uint32_t *state) {
    return (*state = *state * 1664525 + 1013904223) >> 8;
}

static uint32_t hash(uint32_t sum, const char *text) {
    while (*text) sum = sum * 31 + *text++;
    return sum;
}

/* All that the threads have seen, in the order in which they saw it. */
static uint32_t order;

/* Makes random calls and sleeps, and returns a hash of what does not depend on their order. */
static void *wander(void *seed) {
    uint32_t state = (uintptr_t)seed, sum = 0;
    char *kept = calloc(1, 1);
    for (size_t step = 0, size = 1; step < 6; step++) {
        char text[TEXT], own[32];
        snprintf(own, sizeof own, "%u", next(&state));
        snprintf(text, TEXT, "%s %u", own, order);
        switch (next(&state) % 7) {
        case 0: sleep_for(next(&state) % 4), order = order * 7 + milliseconds(CLOCK_REALTIME); break;
        case 1: order = hash(order, call("fail", text)); break;
        case 2: order = hash(order, call("system_JSONIncrement", strcpy(text, "no key/"))); break;
        case 3: {
            long other = start("serve", own), first = start("twice", text);
            order = hash(hash(order, finish(first, text)), finish(other, own));
            break;
        }
#ifndef __wasm__
        case 4: {
            struct pollfd slow = {start("serve", text), POLLIN, 0};
            if (poll(&slow, 1, 2) == 1) order = hash(order, finish(slow.fd, text));
            else close(slow.fd), order++;
            break;
        }
#endif
        default: order = hash(order, call("serve", text)), sum = hash(sum, call("echo", strcpy(text, own)));
        }
        size_t more = next(&state) % 100000;
        memset((kept = realloc(kept, size + more)) + size - 1, 'a' + step, more);
        kept[(size += more) - 1] = 0;
    }
    return (void *)(uintptr_t)hash(sum, kept);
}

static void seeded(long seed) {
    uint32_t sum = 0;
#ifdef __wasm__
    for (long i = 0; i < 2; i++) sum += (uintptr_t)wander((void *)(seed * 8 + i));
#else
    pthread_t threads[3];
    for (long i = 0; i < 3; i++) pthread_create(&threads[i], 0, wander, (void *)(seed * 8 + i));
    for (long i = 0; i < 3; i++) {
        void *result;
        pthread_join(threads[i], &result);
        sum += (uintptr_t)result;
    }
#endif
    printf("%u %u", sum, order);
}

int main(void) {
    char verb[32] = "", name[64] = "", text[TEXT] = "";
    if (scanf("%31s %63s %400[^\n]", verb, name, text) < 1) return 2;
    long count = atol(text);
    if (!strcmp(verb, "call")) {
        printf("%s", call(name, text));
    } else if (!strcmp(verb, "repeat")) {
        while (count-- > 0) call(name, text);
        printf("%s", text);
    } else if (!strcmp(verb, "gather")) {
        long *calls = malloc(count * sizeof *calls), same = 0;
        for (long i = 0; i < count; i++) calls[i] = start(name, text);
        for (long i = count; i-- > 0;) same += atol(finish(calls[i], text)) == count;
        printf("%ld", same);
    } else if (!strcmp(verb, "sleep")) {
        long before[] = {milliseconds(CLOCK_MONOTONIC), milliseconds(CLOCK_REALTIME)};
        call(name, strcpy(text, "before")), sleep_for(count), call(name, strcpy(text, "after"));
        printf("%ld %ld", milliseconds(CLOCK_MONOTONIC) - before[0], milliseconds(CLOCK_REALTIME) - before[1]);
    } else if (!strcmp(verb, "forget")) {
        start(name, text), start("system_Sleep", "50m"), printf("gone");
    } else if (!strcmp(verb, "cancel")) {
        long slow = start(name, text);
        sleep_for(20), dandelion_syscall(DANDELION_SYS_CANCEL, slow, 0, 0);
        printf("%s", call("echo", text));
    } else if (!strcmp(verb, "spin")) {
        for (;; call(name, text))
            for (volatile long i = 0; i < count; i++) {}
    } else if (!strcmp(verb, "loop")) {
        for (volatile int is_on = 1; is_on;) {}
    } else if (!strcmp(verb, "recurse")) {
        snprintf(text, TEXT, "recurse %s %ld", name, count - 1);
        printf("%ld", count == 0 ? 0 : 1 + atol(call(name, text)));
    } else if (!strcmp(verb, "forge")) {
        printf("%s", finish(dandelion_syscall(DANDELION_SYS_CALL, (long)name, strlen(name), 0), text));
    } else if (!strcmp(verb, "seeded")) {
        seeded(count);
#ifndef __wasm__
    } else if (!strcmp(verb, "poll")) {
        struct pollfd reply = {start(name, text), POLLIN, 0};
        while (poll(&reply, 1, 0) == 0) {}
        printf("%s", finish(reply.fd, text));
    } else if (!strcmp(verb, "reserve")) {
        call(name, text), call(name, text);
        if (mmap(0, 20L << 30, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) == MAP_FAILED) return 3;
        printf("%s", call(name, text));
#endif
#ifndef __wasm__
    } else if (!strcmp(verb, "diverge")) {
        unsigned long long ticks;
#ifdef __x86_64__
        ticks = __builtin_ia32_rdtsc();
#else
        __asm__ volatile("mrs %0, cntvct_el0" : "=r"(ticks));
#endif
        snprintf(text, TEXT, "%llu", ticks);
        printf("%s", call(name, text)), call("hang", text);
#endif
    } else {
        return 2;
    }
}
