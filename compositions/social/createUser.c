/* createUser(old, new): a transaction's step, which writes an account unless there is one. */
#include "text.h"

int dandelion_main(void) {
    if (!equal(input(0), TEXT("null"))) dandelion_fail("that name is taken");
    builder user = {0};
    add(&user, input(1));
    write_back(dandelion_input_item(0), user);
    dandelion_output_text(1, "created");
    return 0;
}
