/* The input sets as files and as standard input. Their bytes stay where the platform put them. */
#include "libos.h"

#include "../common/digits.h"

/* Of a name that is too long for a file, this much is kept, which leaves room for `~position`. */
enum { KEPT = 200 };

static struct {
    size_t item, offset;
} standard_input EVERY_CALL;

bool needs_escape(unsigned char byte) { return byte < ' ' || byte == '/'; }

static int hex_digit(char c) { return is_digit(c) ? c - '0' : c >= 'A' && c <= 'F' ? c - 'A' + 10 : -1; }

/* The byte that the two characters at `text` spell, or -1. */
int hex_pair(const char *text, const char *end) {
    return end - text >= 2 && hex_digit(text[0]) >= 0 && hex_digit(text[1]) >= 0 ? hex_digit(text[0]) * 16 + hex_digit(text[1]) : -1;
}

/* Escapes as much of a name as fits in `room`, and returns the length that all of it would have. */
static size_t escape(const dandelion_item *item, char *out, size_t room) {
    const char *end = item->name + item->name_size;
    bool is_dots = same(item->name, item->name_size, ".") || same(item->name, item->name_size, "..");
    size_t size = 0;
    for (const char *next = item->name; next < end; next++) {
        unsigned char byte = (unsigned char)*next;
        char escaped[] = {'%', "0123456789ABCDEF"[byte / 16], "0123456789ABCDEF"[byte % 16]};
        /* A percent sign is left alone unless it would read as an escape. */
        bool escapes = is_dots || needs_escape(byte) || (byte == '%' && hex_pair(next + 1, end) >= 0);
        size_t length = escapes ? 3 : 1;
        if (size < room) memcpy(out + size, escapes ? escaped : next, smaller(length, room - size));
        size += length;
    }
    return size;
}

static size_t put_number(char *out, size_t number) {
    char digits[DIGITS], *start = format_number(digits + DIGITS, (int64_t)number);
    memcpy(out, start, (size_t)(digits + DIGITS - start));
    return (size_t)(digits + DIGITS - start);
}

static size_t cut_short(const char *name, size_t size) {
    if (size <= KEPT) return size;
    for (size = KEPT; size > 0 && (name[size] & 0xC0) == 0x80;) size--;
    return size;
}

static void fill_folder(node *folder, dandelion_set set) {
    for (size_t position = 0; position < set.count; position++) {
        char name[MAX_NAME + 1];
        const dandelion_item *item = &set.items[position];
        size_t size = item->name_size > 0 ? escape(item, name, sizeof name) : put_number(name, position);
        /* Another item may even be called what this one would be renamed to. */
        size_t stem = cut_short(name, size);
        for (size_t attempt = 0; size > MAX_NAME || child(folder, name, size) != NULL; attempt++) {
            size = stem;
            name[size++] = '~';
            size += put_number(name + size, position);
            if (attempt > 0) name[size++] = '~', size += put_number(name + size, attempt);
        }
        node *file = add_node(folder, name, size, S_IFREG | 0444);
        if (file == NULL) end_call(EXIT_OUT_OF_MEMORY);
        file->data = item->data;
        file->size = item->size;
        file->is_read_only = true;
    }
}

static void fill_index(node *index, dandelion_set set) {
    const char *name = set_name(false, index->set);
    node *folder = child(index->parent, name, strlen(name));
    fill_input(folder);
    const dandelion_item *item = set.items;
    for (node *file = folder->first_child; file != NULL; file = file->next, item++) {
        size_t start = index->size, path = path_from(root, file, NULL), escaped = escape(item, NULL, 0);
        if (set_size(index, start + path + DIGITS + escaped + 3, start) < 0) end_call(EXIT_OUT_OF_MEMORY);
        char *next = index->data + start + path;
        path_from(root, file, next);
        *next++ = '\t';
        next += put_number(next, item->key);
        *next++ = '\t';
        next += escape(item, next, escaped);
        *next++ = '\n';
        index->size = (size_t)(next - index->data);
    }
}

/* To be called before anything is read from a node. */
void fill_input(node *entry) {
    if (!entry->is_unfilled) return;
    await_inputs();
    entry->is_unfilled = false;
    (S_ISDIR(entry->mode) ? fill_folder : fill_index)(entry, input_set(entry->set));
}

size_t read_standard_input(char *buffer, size_t size) {
    long number = set_number(false, "stdin", 5);
    if (number < 0 || size == 0) return 0;
    await_inputs();
    dandelion_set set = input_set((size_t)number);
    if (set.count > 1 && !(manifest.flags & (JOINS_LINES | JOINS_BYTES))) end_call(EXIT_STDIN_ITEMS);
    size_t done = 0;
    while (done < size && standard_input.item < set.count) {
        const dandelion_item *item = &set.items[standard_input.item];
        const char *data = item->data;
        size_t part = smaller(size - done, item->size - standard_input.offset);
        memcpy(buffer + done, data + standard_input.offset, part);
        done += part;
        standard_input.offset += part;
        bool needs_newline = (manifest.flags & JOINS_LINES) && (item->size == 0 || data[item->size - 1] != '\n');
        if (standard_input.offset < item->size || (needs_newline && done == size)) break;
        if (needs_newline) buffer[done++] = '\n';
        standard_input.item++;
        standard_input.offset = 0;
    }
    return done;
}

/* Quick, and well enough mixed for a table or a seed. Nothing secret depends on it. */
uint64_t hash_bytes(uint64_t hash, const void *data, size_t size) {
    for (size_t done = 0; done <= size; done += 8) {
        uint64_t word = size;
        if (size - done >= 8) {
            __builtin_memcpy(&word, (const char *)data + done, 8);
        } else {
            for (size_t i = done; i < size; i++) word = word << 8 ^ word >> 56 ^ ((const unsigned char *)data)[i];
        }
        hash = (hash ^ word) * 0xBF58476D1CE4E5B9 + 0x9E3779B97F4A7C15;
        hash ^= hash >> 31;
    }
    return hash;
}

uint64_t hash_inputs(void) {
    uint64_t hash = 0;
    for (size_t number = 0; number < manifest.input_count; number++) {
        dandelion_set set = input_set(number);
        hash = hash_bytes(hash, &set.count, sizeof set.count);
        for (const dandelion_item *item = set.items; item < set.items + set.count; item++) {
            hash = hash_bytes(hash_bytes(hash ^ item->key, item->name, item->name_size), item->data, item->size);
        }
    }
    return hash;
}
