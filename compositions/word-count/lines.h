/* Lists of lines. */
#ifndef LINES_H
#define LINES_H

#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    char **at;
    size_t count, room;
} lines;

/* Gives `result`, or ends the program if that is NULL. */
static inline void *need(void *result, const char *what) {
    if (result == NULL) err(1, "%s", what);
    return result;
}

/* Adds the lines of a file, with their ends. */
static inline void read_lines(lines *list, FILE *file) {
    char *line = NULL;
    for (size_t room = 0; getline(&line, &room, file) > 0;) {
        if (list->count == list->room) {
            list->room = 2 * list->room + 64;
            list->at = need(reallocarray(list->at, list->room, sizeof *list->at), "a list of lines");
        }
        list->at[list->count++] = need(strdup(line), "a line");
    }
    if (!feof(file)) err(1, "cannot read a line");
    free(line);
}

/* `compare` is given the addresses of two of them. */
static inline void sort_lines(lines list, int (*compare)(const void *, const void *)) {
    if (list.count > 0) qsort(list.at, list.count, sizeof *list.at, compare);
}

static inline int by_text(const void *a, const void *b) { return strcmp(*(char *const *)a, *(char *const *)b); }

#endif
