/* Calls `echo` as often as its input says. */
#include <dandelion.h>
#include <stdio.h>

int main(void) {
    int count = 0;
    if (scanf("%d", &count) != 1) return 1;
    for (int done = 0; done < count; done++) dandelion_free_result(dandelion_check(dandelion_call_text("echo", "x", NULL)));
    printf("%d", count);
    return 0;
}
