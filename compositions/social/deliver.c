/* deliver(lists, id): a transaction's step, which puts a post first in each list, and keeps ten. */
#include "text.h"

int dandelion_main(void) {
    dandelion_set lists = dandelion_input(0);
    for (size_t i = 0; i < lists.count; i++) {
        builder list = {0};
        text old = text_of(lists.items[i]), id;
        FORMAT(&list, "[\"%\"", input(1));
        for (int kept = 1; kept < 10 && next_string(&old, &id); kept++) add_to_list(&list, id);
        add(&list, TEXT("]"));
        write_back(lists.items[i], list);
    }
    dandelion_output(1, dandelion_input_item(1));
    return 0;
}
