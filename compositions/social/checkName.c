/* checkName(name): passes a valid user name on. */
#include "text.h"

int dandelion_main(void) {
    text name = input(0);
    bool is_valid = name.size > 0 && name.size <= 32;
    for (size_t i = 0; i < name.size; i++) is_valid &= is_name_character(name.at[i]);
    if (!is_valid) dandelion_fail("a name has 1 to 32 of a-z, 0-9 and _");
    dandelion_output(0, dandelion_input_item(0));
    return 0;
}
