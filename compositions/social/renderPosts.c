/* renderPosts(posts): a JSON list of them. */
#include "text.h"

int dandelion_main(void) {
    builder list = {0};
    dandelion_set posts = dandelion_input(0);
    add(&list, TEXT("["));
    for (size_t i = 0; i < posts.count; i++) FORMAT(&list, i > 0 ? ",%" : "%", text_of(posts.items[i]));
    add(&list, TEXT("]"));
    output(0, list);
    return 0;
}
