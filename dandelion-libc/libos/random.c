/*
 * Random bytes: ChaCha20 under the call's seed or, in a deterministic function, SplitMix64 from a hash
 * of its inputs. Durable runs depend on both streams, which `wasm/system/random.rs` of the drivers has too.
 */
#include "libos.h"

#include <sys/random.h>

enum { INSECURE = 4, BLOCK = 64, MAX_PROCESS_ID = 1 << 22 };

/* ChaCha20's nonces. */
enum { OF_THE_CALL, OF_START_UP, OF_THE_PROCESS_ID /* plus one of those */ };

static struct {
    uint64_t blocks[2], mixed;
    uint32_t process_ids[2];
    bool is_seeded;
} stream;

static bool libc_is_starting, has_fixed_hash_keys;

static uint32_t phase(void) { return has_inputs() ? OF_THE_CALL : OF_START_UP; }

static inline void quarter_round(uint32_t *x, int a, int b, int c, int d) {
    x[a] += x[b], x[d] ^= x[a], x[d] = x[d] << 16 | x[d] >> 16;
    x[c] += x[d], x[b] ^= x[c], x[b] = x[b] << 12 | x[b] >> 20;
    x[a] += x[b], x[d] ^= x[a], x[d] = x[d] << 8 | x[d] >> 24;
    x[c] += x[d], x[b] ^= x[c], x[b] = x[b] << 7 | x[b] >> 25;
}

/* RFC 8439, section 2.3, with a counter and a nonce of 64 bits each. */
static void chacha20(uint64_t counter, uint32_t nonce, void *out, size_t size) {
    uint32_t start[16] = {0x61707865, 0x3320646E, 0x79622D32, 0x6B206574, [12] = (uint32_t)counter, (uint32_t)(counter >> 32), nonce}, x[16];
    __builtin_memcpy(start + 4, implicit.seed, sizeof implicit.seed);
    __builtin_memcpy(x, start, sizeof x);
    for (int round = 0; round < 20; round += 2) {
        quarter_round(x, 0, 4, 8, 12), quarter_round(x, 1, 5, 9, 13), quarter_round(x, 2, 6, 10, 14), quarter_round(x, 3, 7, 11, 15);
        quarter_round(x, 0, 5, 10, 15), quarter_round(x, 1, 6, 11, 12), quarter_round(x, 2, 7, 8, 13), quarter_round(x, 3, 4, 9, 14);
    }
    for (int i = 0; i < 16; i++) x[i] += start[i];
    memcpy(out, x, size);
}

static void split_mix(uint64_t *state, char *buffer, size_t size) {
    for (size_t done = 0; done < size; done += 8) {
        *state += 0x9E3779B97F4A7C15;
        uint64_t word = (*state ^ *state >> 30) * 0xBF58476D1CE4E5B9;
        word = (word ^ word >> 27) * 0x94D049BB133111EB;
        word ^= word >> 31;
        memcpy(buffer + done, &word, smaller(8, size - done));
    }
}

void random_bytes(char *buffer, size_t size) {
    observe(ASKED_RANDOM);
    if (manifest.flags & DETERMINISTIC) {
        if (has_inputs() && !stream.is_seeded) stream.mixed = hash_inputs(), stream.is_seeded = true;
        split_mix(&stream.mixed, buffer, size);
        return;
    }
    /* Each request begins with a new block, so that nothing drawn is kept. */
    uint32_t nonce = phase();
    for (size_t done = 0; done < size; done += BLOCK) chacha20(stream.blocks[nonce]++, nonce, buffer + done, smaller(BLOCK, size - done));
}

/* Static glibc calls `set_robust_list` early in its start, and `mprotect` at the end. */
void note_libc_start(bool has_begun) {
    static bool was_seen;
    if (has_begun != libc_is_starting && !(has_begun && was_seen)) libc_is_starting = has_begun, was_seen = true;
}

void fix_hash_keys(void) { has_fixed_hash_keys = true; }

/* Whether a request is for a key that only hardens a runtime, and may be the same in every call. */
static bool takes_a_constant(size_t size, unsigned flags) {
    /* glibc's malloc draws its key before `main`, where no snapshot would be of use. */
    if (flags == GRND_NONBLOCK && size == sizeof(uintptr_t)) return libc_is_starting || (manifest.flags & DETERMINISTIC);
    /* Rust's hash maps. */
    return (flags & INSECURE) && (has_fixed_hash_keys || (manifest.flags & (DETERMINISTIC | FIXED_HASH_KEYS)));
}

long get_random(char *buffer, size_t size, unsigned flags) {
    uint64_t constant = 1;
    if (takes_a_constant(size, flags)) {
        split_mix(&constant, buffer, size);
        note_libc_start(false);
    } else {
        random_bytes(buffer, size);
    }
    return (long)size;
}

/* Each call has a new one, as a child of `fork` has: programs seed from it, and tell by it when to reseed. */
long process_id(void) {
    if (manifest.flags & DETERMINISTIC) return FIRST_PROCESS_ID;
    observe(ASKED_PROCESS_ID);
    uint32_t *id = &stream.process_ids[phase()];
    if (*id == 0) {
        chacha20(0, OF_THE_PROCESS_ID + phase(), id, sizeof *id);
        *id = FIRST_PROCESS_ID + 1 + *id % (MAX_PROCESS_ID - FIRST_PROCESS_ID - 1);
    }
    return *id;
}
