/* For a program that defines dandelion_main. In an archive, so that a real main is preferred. */
#include <dandelion.h>

int main(void) { return dandelion_main(); }
