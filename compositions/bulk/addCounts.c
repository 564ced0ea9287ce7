/* addCounts(counts): a line `WORD COUNT` for each distinct word. */
#include "words.h"

enum { MAX_DIGITS = 20 };

int dandelion_main(void) {
    dandelion_set shares = dandelion_input(0);
    table words = {0};
    size_t room = 0;
    for (const dandelion_item *share = shares.items; share < shares.items + shares.count; share++) {
        for (const char *at = share->data, *end = at + share->size; at < end;) {
            entry new = {.word = at + sizeof(header)};
            memcpy(&new.head, at, sizeof(header));
            size_t before = words.used;
            count_word(&words, new);
            room += (words.used - before) * (new.head.size + MAX_DIGITS + 2);
            at = new.word + new.head.size;
        }
    }

    char *lines = dandelion_alloc(room), *next = lines;
    for (entry *it = words.slots; it < words.slots + words.room; it++) {
        if (it->word == NULL) continue;
        next = (char *)memcpy(next, it->word, it->head.size) + it->head.size;
        *next++ = ' ';
        uint64_t unit = 1;
        while (it->head.count / unit >= 10) unit *= 10;
        for (; unit > 0; unit /= 10) *next++ = (char)('0' + it->head.count / unit % 10);
        *next++ = '\n';
    }
    dandelion_output(0, (dandelion_item){.data = lines, .size = (size_t)(next - lines)});
    return 0;
}
