/* countChunk(text): counts the words between white space. A word always gets the same key. */
#include "words.h"

int dandelion_main(void) {
    dandelion_item text = dandelion_input_item(0);
    table words = {0};
    for (const unsigned char *at = text.data, *end = at + text.size; at < end; at++) {
        entry new = {{.count = 1, .hash = 2166136261}, (const char *)at};
        for (; at < end && *at > ' '; at++) new.head.hash = (new.head.hash ^ *at) * 16777619, new.head.size++;
        if (new.head.size > 0) count_word(&words, new);
    }

    size_t sizes[SHARES] = {0};
    dandelion_item shares[SHARES];
    for (entry *it = words.slots; it < words.slots + words.room; it++) {
        if (it->word != NULL) sizes[it->head.hash % SHARES] += sizeof(header) + it->head.size;
    }
    for (uint32_t key = 0; key < SHARES; key++) shares[key] = (dandelion_item){.data = dandelion_alloc(sizes[key]), .key = key};
    for (entry *it = words.slots; it < words.slots + words.room; it++) {
        if (it->word == NULL) continue;
        dandelion_item *share = &shares[it->head.hash % SHARES];
        memcpy((char *)share->data + share->size, &it->head, sizeof(header));
        memcpy((char *)share->data + share->size + sizeof(header), it->word, it->head.size);
        share->size += sizeof(header) + it->head.size;
    }
    for (int key = 0; key < SHARES; key++) dandelion_output(0, shares[key]);
    return 0;
}
