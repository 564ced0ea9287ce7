/* What else of the library OS depends on AArch64. */
#include "../libos.h"

#include <sys/syscall.h>

const char machine_name[] = "aarch64";

/* Here `alarm` is made of this call. As on x86-64, it succeeds and nothing ever rings. */
long serve_processor(long number, const long *arguments) {
    if (number != SYS_setitimer) return refuse_call(number);
    if (arguments[2] != 0) memset((void *)arguments[2], 0, 2 * sizeof(struct timespec));
    return 0;
}
