/* Follows a script on its standard input, with one command on each line:
 *
 *   call NAME A,B    makes a call, and prints its first item, `none`, or the code of its failure
 *   start NAME A,B   starts one
 *   drop             cancels that
 *   sleep SECONDS    sleeps, and prints how far the clock has moved
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "../../../../dandelion-libc/common/calls.h"

static char message[4096], *at;

static void put(uint32_t number) { memcpy((at += 4) - 4, &number, 4); }

static uint32_t get(void) {
    uint32_t number;
    memcpy(&number, (at += 4) - 4, 4);
    return number;
}

static long start(char *name, char *inputs) {
    char *items[4];
    uint32_t count = 0;
    while (inputs != NULL && count < 4) items[count++] = strsep(&inputs, ",");
    at = message;
    put(strlen(name));
    at = stpcpy(at, name);
    put(count);
    for (uint32_t i = 0; i < count; i++) {
        put(1), put(0), put(strlen(items[i])), put(0), put(0);
        at = stpcpy(at, items[i]);
    }
    return dandelion_syscall(DANDELION_SYS_CALL, (long)message, at - message, 0);
}

static void print_reply(long call) {
    if (dandelion_syscall(DANDELION_SYS_REPLY, call, (long)message, sizeof message) < 0) exit(2);
    at = message;
    int code = get();
    if (code > 0) {
        printf("%.*s;", code, at);
    } else if (get() == 0 || get() == 0) {
        printf("none;");
    } else {
        int name = get(), size = get();
        printf("%.*s;", size, at + 8 + name);
    }
}

int main(void) {
    char line[512];
    long started = -1;
    while (fgets(line, sizeof line, stdin) != NULL) {
        char *rest = line;
        line[strcspn(line, "\n")] = 0;
        char *command = strsep(&rest, " "), *name = strsep(&rest, " ");
        if (strcmp(command, "call") == 0) print_reply(start(name, rest));
        if (strcmp(command, "start") == 0) started = start(name, rest);
        if (strcmp(command, "drop") == 0) close(started);
        if (strcmp(command, "sleep") == 0) {
            time_t before = time(NULL);
            sleep(atoi(name));
            printf("%s;", time(NULL) - before >= atoi(name) ? "slept" : "woke early");
        }
    }
}
