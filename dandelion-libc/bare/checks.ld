/* The bare runtime sets up no thread-local storage, so code that has any becomes a program. */
ASSERT(!DEFINED(__dandelion_start) || SIZEOF(.tdata) + SIZEOF(.tbss) == 0, "a bare function cannot have thread-local variables");
