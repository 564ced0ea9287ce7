/* addFollower(followers, name): a transaction's step, which adds a name to a list once. */
#include "text.h"

int dandelion_main(void) {
    builder list = {0};
    add(&list, TEXT("["));
    for (text old = input(0), name; next_string(&old, &name);) {
        if (!equal(name, input(1))) add_to_list(&list, name);
    }
    add_to_list(&list, input(1));
    add(&list, TEXT("]"));
    write_back(dandelion_input_item(0), list);
    dandelion_output_text(1, "following");
    return 0;
}
