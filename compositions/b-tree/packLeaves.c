/* Sorts lines of KEY, a tab and VALUE into leaves. Of several with one key, the last counts. */
#include "node.h"

/* Counts the entries, and lists them in `entries` unless that is NULL. */
static size_t read_entries(dandelion_set lists, entry *entries) {
    size_t count = 0;
    for (size_t i = 0; i < lists.count; i++) {
        for (text rest = plain_text_of(lists.items[i]); rest.size > 0;) {
            text line = without_ending(take_until(&rest, '\n'));
            if (line.size == 0) continue;
            if (memchr(line.start, '\t', line.size) == NULL) {
                dandelion_log("`");
                dandelion_log_bytes(line.start, line.size < 80 ? line.size : 80);
                dandelion_fail("` has no tab; write a key, a tab and a value on each line");
            }
            if (entries != NULL) entries[count] = take_entry(&line);
            count++;
        }
    }
    return count;
}

/* A merge sort, which keeps equal keys in their order. */
static void sort(entry *entries, size_t count, entry *spare) {
    if (count < 2) return;
    size_t half = count / 2, left = 0, right = half;
    sort(entries, half, spare);
    sort(entries + half, count - half, spare);
    if (compare(entries[half - 1].key, entries[half].key) <= 0) return;
    memcpy(spare, entries, half * sizeof *entries);
    for (entry *to = entries; left < half; to++) {
        bool is_left = right == count || compare(spare[left].key, entries[right].key) <= 0;
        *to = is_left ? spare[left++] : entries[right++];
    }
}

int dandelion_main(void) {
    dandelion_set lists = dandelion_input(0);
    size_t count = read_entries(lists, NULL), kept = 0;
    entry *entries = dandelion_alloc((count + count / 2 + 1) * sizeof *entries);
    read_entries(lists, entries);
    sort(entries, count, entries + count);
    for (size_t i = 0; i < count; i++) {
        if (i + 1 == count || compare(entries[i].key, entries[i + 1].key) != 0) entries[kept++] = entries[i];
    }
    output_nodes(LEAF, entries, kept);
    return 0;
}
