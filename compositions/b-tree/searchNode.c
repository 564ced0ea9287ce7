/* Finds a key's value in a leaf, if it is there, or in an inner node the child that would have it. */
#include "node.h"

static bool starts_with(text t, const char *prefix) {
    return t.size >= strlen(prefix) && memcmp(t.start, prefix, strlen(prefix)) == 0;
}

int dandelion_main(void) {
    text lines = text_of(dandelion_input_item(0));
    text key = without_ending(plain_text_of(dandelion_input_item(1)));
    bool is_leaf = starts_with(lines, LEAF);
    if (!is_leaf && !starts_with(lines, INNER)) dandelion_fail("the object is no node; give the id that buildTree gave");
    take_until(&lines, '\n');

    /* The last entry whose key is not greater, or else the first. The search halves bytes, not lines. */
    bool is_empty = lines.size == 0;
    entry best = take_entry(&lines);
    while (lines.size > 0) {
        size_t before = lines.size / 2;
        while (before > 0 && lines.start[before - 1] != '\n') before--;
        text after = {lines.start + before, lines.size - before};
        entry middle = take_entry(&after);
        if (compare(middle.key, key) <= 0) {
            best = middle;
            lines = after;
        } else {
            lines.size = before;
        }
    }
    if (!is_leaf || (!is_empty && compare(best.key, key) == 0)) dandelion_output_bytes(0, best.value.start, best.value.size);
    dandelion_output_text(1, is_leaf ? "1" : "0");
    return 0;
}
