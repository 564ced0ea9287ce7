/* readersOf(author, followers, mentions): the names of the lists that get a post, each once. */
#include "text.h"

int dandelion_main(void) {
    builder lines = {0};
    FORMAT(&lines, "posts/%\n", input(0));
    for (text followers = input(1), name; next_string(&followers, &name);) FORMAT(&lines, "timeline/%\n", name);
    for (text later = input(2), name; next_string(&later, &name);) {
        bool is_listed = false;
        for (text list = input(1), other; next_string(&list, &other);) is_listed |= equal(name, other);
        for (text list = later, other; next_string(&list, &other);) is_listed |= equal(name, other);
        if (!is_listed) FORMAT(&lines, "timeline/%\n", name);
    }
    output(0, lines);
    return 0;
}
