/* findLinks(text): a JSON list of its web addresses. */
#include "text.h"

int dandelion_main(void) {
    builder list = {0};
    add(&list, TEXT("["));
    for (text rest = input(0), word; next_word(&rest, &word);) {
        if (starts_with(word, TEXT("https://")) || starts_with(word, TEXT("http://"))) add_to_list(&list, word);
    }
    add(&list, TEXT("]"));
    output(0, list);
    return 0;
}
