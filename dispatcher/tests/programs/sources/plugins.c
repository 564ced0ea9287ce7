/* A dynamically linked program that loads more libraries. With `PLUGIN` it is one of those. */
#ifdef PLUGIN
static __thread int calls = 40;

/* With `PLUGIN` set to 3, its thread-local data is too large to go beside the program's. */
__thread char scratch[PLUGIN == 3 ? 100000 : 1];

int count(void) { return ++calls + scratch[0]; }

#ifdef __x86_64__
/* With `PLUGIN` set to 2, its code holds the bytes of `wrpkru`. */
int constant(void) { return PLUGIN == 2 ? 0xEF010F : 0; }
#endif
#else
#include "scenario.h"

#include <dlfcn.h>
#include <math.h>
#include <pwd.h>

static int (*count)(void);

static void load(void) {
    void *library = dlopen("./plugin.so", RTLD_LAZY);
    if (library == NULL) puts(dlerror()), exit(3);
    count = (int (*)(void))dlsym(library, "count");
}

static void use(void) { printf("%d %.3f\n", count(), cbrt(count())); }

static void user(void) { puts(getpwuid(getuid())->pw_name); }

static void run(const char *name) {
    SCENARIO(load); SCENARIO(use); SCENARIO(user);
    CHECK(!"a known scenario");
}
#endif
