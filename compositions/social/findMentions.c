/* findMentions(text): a JSON list of the names that follow an @. */
#include "text.h"

int dandelion_main(void) {
    builder list = {0};
    add(&list, TEXT("["));
    for (text rest = input(0), word; next_word(&rest, &word);) {
        size_t end = 1;
        while (end < word.size && is_name_character(word.at[end])) end++;
        if (starts_with(word, TEXT("@")) && end > 1 && end <= 33) add_to_list(&list, part(word, 1, end));
    }
    add(&list, TEXT("]"));
    output(0, list);
    return 0;
}
