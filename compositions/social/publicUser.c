/* publicUser(account): what anyone may see of it. */
#include "text.h"

int dandelion_main(void) {
    builder user = {0};
    FORMAT(&user, "{\"name\":\"%\",\"bio\":\"%\"}", member(input(0), TEXT("name")), member(input(0), TEXT("bio")));
    output(0, user);
    return 0;
}
