/* newUser(name, bio, salt, hash): an account. */
#include "text.h"

int dandelion_main(void) {
    builder user = {0};
    FORMAT(&user, "{\"name\":\"%\",\"bio\":\"%\",\"salt\":\"%\",\"hash\":\"%\"}", input(0), input(1), input(2), input(3));
    output(0, user);
    return 0;
}
