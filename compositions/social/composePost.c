/* composePost(id, author, text, mentions, links): a post. */
#include "text.h"

int dandelion_main(void) {
    builder post = {0};
    FORMAT(&post, "{\"id\":%,\"author\":\"%\",\"text\":\"%\",", input(0), input(1), input(2));
    FORMAT(&post, "\"mentions\":%,\"links\":%}", input(3), input(4));
    output(0, post);
    return 0;
}
