/* An ordinary program: reads a number, and prints the next. */
#include <stdio.h>

int main(void) {
    long number;
    if (scanf("%ld", &number) != 1) return 1;
    printf("%ld\n", number + 1);
    return 0;
}
