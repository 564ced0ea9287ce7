/* checkPassword(account, hash): a greeting, if the hash is the account's. */
#include "text.h"

int dandelion_main(void) {
    if (!equal(member(input(0), TEXT("hash")), input(1))) dandelion_fail("that password is wrong");
    builder greeting = {0};
    FORMAT(&greeting, "welcome, %", member(input(0), TEXT("name")));
    output(0, greeting);
    return 0;
}
