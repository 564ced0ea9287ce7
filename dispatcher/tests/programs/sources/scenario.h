/* For a program that runs the scenarios named in its arguments, and then those named on its standard input. */
#define _GNU_SOURCE
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : (printf("line %d: %s\n", __LINE__, strerror(errno)), exit(99)))

/* Prints a call's result, or its error. */
#define SHOW(call) show(#call, (errno = 0, (long)(call)))

static inline void show(const char *call, long result) { printf("%s: %ld %d\n", call, result, result < 0 ? errno : 0); }

#define SCENARIO(function) if (strcmp(name, #function) == 0) return function()

static void run(const char *name);

int main(int count, char **words) {
    for (int i = 1; i < count; i++) run(words[i]);
    for (char word[64]; scanf("%63s", word) == 1;) run(word);
    return 0;
}
