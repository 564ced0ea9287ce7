/* toHex(bytes): the bytes in hexadecimal. */
#include "text.h"

int dandelion_main(void) {
    builder hex = {0};
    add_hex(&hex, dandelion_input_item(0).data, input(0).size);
    output(0, hex);
    return 0;
}
