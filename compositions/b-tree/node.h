/*
 * A node is text: a line that says `leaf` or `inner`, and up to ARITY lines of KEY, a tab and VALUE,
 * sorted by the bytes of their keys. In an inner node, VALUE is the id of a child and KEY its first key.
 */
#ifndef NODE_H
#define NODE_H

#include <dandelion.h>
#include <string.h>

#define ARITY 256
#define LEAF "leaf\n"
#define INNER "inner\n"

typedef struct {
    const char *start;
    size_t size;
} text;

typedef struct {
    text key, value;
} entry;

static inline text text_of(dandelion_item item) { return (text){item.data, item.size}; }

static inline int compare(text a, text b) {
    int order = memcmp(a.start, b.start, a.size < b.size ? a.size : b.size);
    return order != 0 ? order : (a.size > b.size) - (a.size < b.size);
}

/* Takes all up to the first `mark`, and that, off `rest`. */
static inline text take_until(text *rest, char mark) {
    const char *end = memchr(rest->start, mark, rest->size);
    text taken = {rest->start, end ? (size_t)(end - rest->start) : rest->size};
    size_t size = taken.size + (end != NULL);
    *rest = (text){rest->start + size, rest->size - size};
    return taken;
}

/* Takes the first line off `rest`. */
static inline entry take_entry(text *rest) {
    text line = take_until(rest, '\n');
    text key = take_until(&line, '\t');
    return (entry){key, line};
}

/* Keys are compared as they are, so one that began with a byte-order mark would never be found. */
static inline text plain_text_of(dandelion_item item) {
    if (item.size >= 3 && memcmp(item.data, "\xEF\xBB\xBF", 3) == 0) {
        dandelion_fail("an input is not plain text; save it as UTF-8 without a byte-order mark");
    }
    return text_of(item);
}

static inline text without_ending(text t) {
    while (t.size > 0 && (t.start[t.size - 1] == '\n' || t.start[t.size - 1] == '\r')) t.size--;
    return t;
}

static inline char *append(char *to, text t, char after) {
    memcpy(to, t.start, t.size);
    to[t.size] = after;
    return to + t.size + 1;
}

/* Puts sorted entries into nodes, at least one, on output 0, and the first key of each on output 1. */
static inline void output_nodes(const char *kind, const entry *entries, size_t count) {
    for (size_t first = 0; first == 0 || first < count; first += ARITY) {
        size_t end = count - first < ARITY ? count : first + ARITY, size = strlen(kind);
        for (size_t i = first; i < end; i++) size += entries[i].key.size + entries[i].value.size + 2;
        char *node = dandelion_alloc(size), *to = node + strlen(kind);
        memcpy(node, kind, strlen(kind));
        for (size_t i = first; i < end; i++) to = append(append(to, entries[i].key, '\t'), entries[i].value, '\n');
        dandelion_output(0, (dandelion_item){.data = node, .size = size});
        dandelion_output_bytes(1, node + strlen(kind), count > 0 ? entries[first].key.size : 0);
    }
}

#endif
