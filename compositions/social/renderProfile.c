/* renderProfile(user, followers, posts): a profile's page. */
#include "text.h"

int dandelion_main(void) {
    builder page = {0};
    FORMAT(&page, "{\"user\":%,\"followers\":%,\"posts\":%}", input(0), input(1), input(2));
    output(0, page);
    return 0;
}
