/* A hash table of words with their counts. Between functions, each entry is a `header` and then its word. */
#pragma once
#include <dandelion.h>
#include <string.h>

enum { SHARES = 4 };

typedef struct {
    uint64_t count;
    uint32_t hash, size;
} header;

typedef struct {
    header head;
    const char *word;
} entry;

typedef struct {
    entry *slots;
    size_t room, used;
} table;

__attribute__((always_inline)) static inline entry *slot_of(table words, entry new) {
    for (size_t at = new.head.hash / SHARES;; at++) {
        entry *slot = &words.slots[at & (words.room - 1)];
        bool is_like = slot->head.hash == new.head.hash && slot->head.size == new.head.size;
        if (slot->word == NULL || (is_like && memcmp(slot->word, new.word, new.head.size) == 0)) return slot;
    }
}

__attribute__((always_inline)) static inline void count_word(table *words, entry new) {
    if (2 * words->used >= words->room) {
        table larger = {.room = words->room ? 4 * words->room : 1024, .used = words->used};
        larger.slots = dandelion_alloc(larger.room * sizeof(entry));
        for (size_t i = 0; i < words->room; i++) {
            if (words->slots[i].word != NULL) *slot_of(larger, words->slots[i]) = words->slots[i];
        }
        *words = larger;
    }
    entry *slot = slot_of(*words, new);
    if (slot->word == NULL) {
        *slot = new, words->used++;
    } else {
        slot->head.count += new.head.count;
    }
}
