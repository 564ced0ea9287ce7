#include <stdio.h>

#include "square.h"

int main(void) { printf("12 squared is %d\n", square(12)); }
