/* A Wasm module for .ci/in-machine. It adds one to a number, but spins on 0 and reads outside its memory on -1. */
#include <stdio.h>

int main(void) {
    int number = 0;
    if (scanf("%d", &number) != 1) return 1;
    for (volatile int spins = number == 0; spins;) {}
    printf("%d\n", number < 0 ? *(volatile char *)(long)number : number + 1);
    return 0;
}
