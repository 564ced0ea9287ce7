/*
 * The baselines. `native spawn MILLISECONDS` and `native product MILLISECONDS` repeat their work for
 * that long, and print the seconds that it took each time and its result. With no arguments it does
 * nothing, and is what gets spawned.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "product.h"

enum { SIZE = 128 };

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static __attribute__((noinline)) int64_t spawn(const char *program) {
    if (vfork() == 0) {
        execl(program, program, NULL);
        _exit(1);
    }
    int status;
    wait(&status);
    return status;
}

int main(int count, char **arguments) {
    if (count < 3) return 0;
    static int64_t matrix[SIZE * SIZE], result[SIZE * SIZE];
    int spawns = strcmp(arguments[1], "spawn") == 0;
    double start = now(), seconds = atof(arguments[2]) / 1e3, rounds = 0;
    int64_t outcome;
    do {
        outcome = spawns ? spawn(arguments[0]) : (int64_t)product(SIZE, matrix, result);
        rounds++;
    } while (now() - start < seconds);
    printf("%.9f %lld\n", (now() - start) / rounds, (long long)outcome);
}
