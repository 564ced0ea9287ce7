/* Text and flat JSON, for bare functions. The JSON is what these functions have written themselves. */
#pragma once
#include <dandelion.h>
#include <string.h>

typedef struct {
    const char *at;
    size_t size;
} text;

/* Text that grows. */
typedef struct {
    char *at;
    size_t size, room;
} builder;

#define TEXT(literal) ((text){literal, sizeof(literal) - 1})

static inline text text_of(dandelion_item item) { return (text){item.data, item.size}; }

static inline text input(size_t set) { return text_of(dandelion_input_item(set)); }

static inline text part(text whole, size_t start, size_t end) { return (text){whole.at + start, end - start}; }

static inline bool equal(text a, text b) { return a.size == b.size && memcmp(a.at, b.at, a.size) == 0; }

static inline bool starts_with(text whole, text start) {
    return whole.size >= start.size && equal(part(whole, 0, start.size), start);
}

static inline bool is_name_character(char it) {
    return (it >= 'a' && it <= 'z') || (it >= '0' && it <= '9') || it == '_';
}

static inline void add(builder *to, text more) {
    if (more.size == 0) return;
    if (to->size + more.size > to->room) {
        to->room = 2 * (to->size + more.size) + 200;
        char *larger = dandelion_alloc(to->room);
        if (to->size > 0) memcpy(larger, to->at, to->size);
        to->at = larger;
    }
    memcpy(to->at + to->size, more.at, more.size);
    to->size += more.size;
}

/* Adds `form`, with the next of `values` in place of each `%`. */
static inline void add_filled(builder *to, const char *form, const text *values) {
    const char *end = form + strlen(form);
    for (const char *mark; (mark = memchr(form, '%', (size_t)(end - form))) != NULL; form = mark + 1) {
        add(to, (text){form, (size_t)(mark - form)});
        add(to, *values++);
    }
    add(to, (text){form, (size_t)(end - form)});
}

#define FORMAT(to, form, ...) add_filled(to, form, (const text[]){__VA_ARGS__})

/* Adds a string that needs no escapes to a list whose `]` is still to come. */
static inline void add_to_list(builder *list, text string) {
    FORMAT(list, list->size > 1 ? ",\"%\"" : "\"%\"", string);
}

static inline void output(size_t set, builder built) {
    dandelion_output(set, (dandelion_item){.data = built.at, .size = built.size});
}

/* Gives a transaction's new value for the object that was read as `old`. */
static inline void write_back(dandelion_item old, builder built) {
    old.data = built.at, old.size = built.size;
    dandelion_output(0, old);
}

/* Takes the next string from `json`, without its quotes and with its escapes. */
static inline bool next_string(text *json, text *string) {
    size_t start = 0, end;
    while (start < json->size && json->at[start] != '"') start++;
    for (end = ++start; end < json->size && json->at[end] != '"'; end++) end += json->at[end] == '\\';
    if (end >= json->size) return false;
    *string = part(*json, start, end);
    *json = part(*json, end + 1, json->size);
    return true;
}

/* The value of a member that is a string. */
static inline text member(text object, text name) {
    for (text string; next_string(&object, &string);) {
        if (equal(string, name) && starts_with(object, TEXT(":")) && next_string(&object, &string)) return string;
    }
    dandelion_fail("there is no such user or post");
}

/* Takes the next word, up to a space or an escape, from the inside of a JSON string. */
static inline bool next_word(text *rest, text *word) {
    size_t end = 0;
    while (end < rest->size && rest->at[end] != ' ' && rest->at[end] != '\\') end++;
    *word = part(*rest, 0, end);
    bool has_word = rest->size > 0;
    if (end < rest->size) end += rest->at[end] == ' ' ? 1 : 2;
    *rest = part(*rest, end, rest->size);
    return has_word;
}

static inline void add_hex(builder *to, const unsigned char *bytes, size_t size) {
    for (size_t i = 0; i < 2 * size; i++) {
        add(to, (text){&"0123456789abcdef"[bytes[i / 2] >> (i % 2 ? 0 : 4) & 15], 1});
    }
}
