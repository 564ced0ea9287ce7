/* Slices of bytes, and the inputs as such slices. */
#ifndef TEXT_H
#define TEXT_H

#include <dandelion.h>
#include <string.h>

typedef struct {
    const char *start, *end;
} text;

static inline size_t length(text t) { return (size_t)(t.end - t.start); }

static inline bool starts_with(text t, const char *prefix) {
    return length(t) >= strlen(prefix) && memcmp(t.start, prefix, strlen(prefix)) == 0;
}

/* The only item of an input set. */
static inline text input_bytes(size_t set) {
    dandelion_item item = dandelion_input_item(set);
    return (text){item.data, (const char *)item.data + item.size};
}

/* The same for text. Bytes are compared as they are, so a byte-order mark or UTF-16 would match nothing. */
static inline text input_text(size_t set) {
    text t = input_bytes(set);
    if (starts_with(t, "\xEF\xBB\xBF") || memchr(t.start, 0, length(t)) != NULL) {
        dandelion_fail("an input is not plain text; save it as UTF-8 without a byte-order mark");
    }
    return t;
}

#endif
