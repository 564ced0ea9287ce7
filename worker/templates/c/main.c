#include <dandelion.h>
#include <stdio.h>

/* Greets each item of the first input in dandelion.toml. Standard output is the result. */
int main(void) {
    dandelion_set names = dandelion_input(0);
    for (size_t i = 0; i < names.count; i++) {
        dandelion_item name = names.items[i];
        printf("Hello, %.*s!\n", (int)name.size, (const char *)name.data);
    }
    return 0;
}
