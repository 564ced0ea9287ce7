/* What becomes the output sets: standard output, the files under /out, and items handed over directly. */
#include "libos.h"

#include "../common/calls.h"

static struct {
    node stream;
    uint64_t filled_sets;
    bool is_incomplete;
} output EVERY_CALL;

typedef struct {
    size_t set;
    item_entry item;
} found_file;

/* Few programs check their writes, and part of an output must never pass for all of it. */
void lose_file(const node *folder) {
    for (; folder != NULL; folder = folder->parent) output.is_incomplete |= folder == out_folder;
}

/* Without an output of that name, what is printed is kept with standard error. */
long write_standard_output(const char *data, size_t size) {
    node *stream = &output.stream;
    size_t start = stream->size;
    if (start == 0 && set_number(true, "stdout", 6) < 0) {
        dandelion_log_bytes(data, size);
        return (long)size;
    }
    long error = set_size(stream, start + size, start);
    if (error == 0) memcpy(stream->data + start, data, size);
    __dandelion_stderr.printed = stream->data;
    __dandelion_stderr.printed_size = stream->size;
    return error < 0 ? error : (long)size;
}

static void *copy_of(const void *data, size_t size) { return size > 0 ? memcpy(dandelion_alloc(size), data, size) : NULL; }

long add_output(size_t set, const dandelion_item *item, long flags) {
    if (set >= manifest.output_count) return -EINVAL;
    output.filled_sets |= 1ull << set;
    if (item == NULL) return 0;
    /* The platform takes no output from the function's files, which lie above the heap. A large input
     * cannot change, and is passed on where it is. */
    bool lasts = is_in_window(item->data) || ((flags & DANDELION_OUTPUT_LASTS) && (char *)item->data < platform.heap_end);
    item_entry entry = {
        copy_of(item->name, item->name_size),
        item->name_size,
        lasts ? item->data : copy_of(item->data, item->size),
        item->size,
        flags & DANDELION_OUTPUT_KEYED ? item->key : NO_KEY,
    };
    __dandelion_add_output(set, entry);
    return 0;
}

/* The set that `/out/name` stands for, where the name is `set` or `set@key`. */
long output_folder(const char *name, size_t size, uint32_t *key) {
    const char *end = name + size, *at = memchr(name, '@', size);
    *key = 0;
    if (at == NULL) return set_number(true, name, size);
    for (const char *next = at + 1; next < end || next == at + 1; next++) {
        if (next == end || !is_digit(*next) || __builtin_mul_overflow(*key, 10, key) || __builtin_add_overflow(*key, *next - '0', key)) {
            return -ENOENT;
        }
    }
    return set_number(true, name, (size_t)(at - name));
}

/* The length of the character at `text`, or 0 if that is not UTF-8. */
static size_t character_size(const unsigned char *text, size_t room) {
    size_t size = *text < 0x80 ? 1 : *text < 0xC2 ? 0 : *text < 0xE0 ? 2 : *text < 0xF0 ? 3 : *text < 0xF5 ? 4 : 0;
    if (size > room) return 0;
    for (size_t i = 1; i < size; i++) {
        unsigned least = i == 1 && *text == 0xE0 ? 0xA0 : i == 1 && *text == 0xF0 ? 0x90 : 0x80;
        unsigned most = i == 1 && *text == 0xED ? 0x9F : i == 1 && *text == 0xF4 ? 0x8F : 0xBF;
        if (text[i] < least || text[i] > most) return 0;
    }
    return size;
}

/* Undoes the escapes that /in would have made, and escapes what is not UTF-8. */
static void name_item(item_entry *item, const node *folder, const node *file) {
    size_t size = path_from(folder, file, NULL);
    char *name = dandelion_alloc(4 * size), *out = name, *end = name + 4 * size;
    path_from(folder, file, end);
    char *next = end - size + 1;
    bool is_dots = same(next, size - 1, "%2E") || same(next, size - 1, "%2E%2E");
    while (next < end) {
        int escaped = *next == '%' ? hex_pair(next + 1, end) : -1;
        size_t length = character_size((unsigned char *)next, (size_t)(end - next));
        if (escaped >= 0 && (is_dots || needs_escape((unsigned char)escaped) || (escaped == '%' && hex_pair(next + 3, end) >= 0))) {
            *out++ = (char)escaped;
            next += 3;
        } else if (length == 0) {
            unsigned char byte = (unsigned char)*next++;
            *out++ = '%';
            *out++ = "0123456789ABCDEF"[byte / 16];
            *out++ = "0123456789ABCDEF"[byte % 16];
        } else {
            while (length-- > 0) *out++ = *next++;
        }
    }
    item->name = name;
    item->name_size = (size_t)(out - name);
}

/* Runs of digits compare as numbers. */
static int natural_order(const char *a, const char *a_end, const char *b, const char *b_end) {
    int by_zeros = 0;
    while (a < a_end && b < b_end) {
        if (!is_digit(*a) || !is_digit(*b)) {
            if (*a != *b) return (unsigned char)*a - (unsigned char)*b;
            a++, b++;
            continue;
        }
        const char *a_start = a, *b_start = b;
        while (a < a_end && *a == '0') a++;
        while (b < b_end && *b == '0') b++;
        if (by_zeros == 0) by_zeros = (int)((b - b_start) - (a - a_start));
        int by_digits = 0;
        for (; a < a_end && b < b_end && is_digit(*a) && is_digit(*b); a++, b++) {
            if (by_digits == 0) by_digits = *a - *b;
        }
        int by_length = (a < a_end && is_digit(*a)) - (b < b_end && is_digit(*b));
        if (by_length != 0 || by_digits != 0) return by_length != 0 ? by_length : by_digits;
    }
    return a < a_end || b < b_end ? (a < a_end) - (b < b_end) : by_zeros;
}

static bool comes_before(const found_file *first, const found_file *second) {
    const item_entry *a = &first->item, *b = &second->item;
    if (first->set != second->set) return first->set < second->set;
    if (a->key != b->key) return a->key < b->key;
    return natural_order(a->name, a->name + a->name_size, b->name, b->name + b->name_size) < 0;
}

static void sift(found_file *files, size_t parent, size_t count) {
    found_file sinking = files[parent];
    for (size_t next; (next = 2 * parent + 1) < count; parent = next) {
        if (next + 1 < count && comes_before(&files[next], &files[next + 1])) next++;
        if (!comes_before(&sinking, &files[next])) break;
        files[parent] = files[next];
    }
    files[parent] = sinking;
}

static void sort(found_file *files, size_t count) {
    for (size_t parent = count / 2; parent-- > 0;) sift(files, parent, count);
    while (count-- > 1) {
        found_file last = files[0];
        files[0] = files[count];
        files[count] = last;
        sift(files, 0, count);
    }
}

/* The next node under `top`, depth first. */
static node *walk(const node *top, node *entry) {
    if (entry->first_child != NULL) return entry->first_child;
    while (entry != top && entry->next == NULL) entry = entry->parent;
    return entry != top ? entry->next : NULL;
}

static void gather_files(void) {
    size_t count = 0;
    for (node *entry = out_folder; entry != NULL; entry = walk(out_folder, entry)) count += S_ISREG(entry->mode);
    if (count == 0) return;
    found_file *files = dandelion_alloc(count * sizeof *files), *next = files;
    for (node *folder = out_folder->first_child; folder != NULL; folder = folder->next) {
        uint32_t key;
        size_t set = (size_t)output_folder(folder->name, folder->name_size, &key);
        for (node *entry = folder; entry != NULL; entry = walk(folder, entry)) {
            if (!S_ISREG(entry->mode)) continue;
            if (entry->is_incomplete) end_call(EXIT_OUT_OF_MEMORY);
            *next = (found_file){set, {.data = entry->data, .size = entry->size, .key = key}};
            name_item(&next++->item, folder, entry);
            output.filled_sets |= 1ull << set;
        }
    }
    sort(files, count);
    for (size_t i = 0; i < count; i++) __dandelion_add_output(files[i].set, files[i].item);
}

void gather_outputs(void) {
    if (output.is_incomplete || output.stream.is_incomplete) end_call(EXIT_OUT_OF_MEMORY);
    gather_files();
    long set = set_number(true, "stdout", 6);
    if (set >= 0 && !(output.filled_sets >> set & 1)) {
        __dandelion_add_output((size_t)set, (item_entry){.data = output.stream.data, .size = output.stream.size, .key = NO_KEY});
    } else if (output.stream.size > 0) {
        /* The program has filled that set itself, so what it printed was for its author. */
        dandelion_log_bytes(output.stream.data, output.stream.size);
        __dandelion_stderr.printed_size = 0;
    }
    __dandelion_finish_outputs();
}
