#include "crc32c.h"

#include <string.h>

#if defined(__x86_64__)
#include <nmmintrin.h>
#define WITH_INSTRUCTION __attribute__((target("sse4.2")))
#define HAS_INSTRUCTION __builtin_cpu_supports("sse4.2")
#define ADD_WORD _mm_crc32_u64
#elif defined(__aarch64__) && defined(__ARM_FEATURE_CRC32)
#include <arm_acle.h>
#define WITH_INSTRUCTION
#define HAS_INSTRUCTION 1
#define ADD_WORD __crc32cd
#elif defined(__aarch64__) && defined(__linux__) && !defined(__clang__)
#include <arm_acle.h>
#include <sys/auxv.h>
#define WITH_INSTRUCTION __attribute__((target("+crc")))
#define HAS_INSTRUCTION (getauxval(AT_HWCAP) & HWCAP_CRC32)
#define ADD_WORD __crc32cd
#endif

static uint32_t table[256];

/* This runs when the library is loaded, so threads only ever read the table. */
__attribute__((constructor)) static void fill_table(void) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0x82F63B78 : 0);
        table[byte] = crc;
    }
}

#ifdef ADD_WORD
WITH_INSTRUCTION static uint32_t add_words(uint32_t start, const uint8_t *data, size_t count) {
    uint64_t crc = start, word;
    for (size_t i = 0; i < count; i++) {
        memcpy(&word, data + i * sizeof word, sizeof word);
        crc = ADD_WORD(crc, word);
    }
    return (uint32_t)crc;
}
#endif

uint32_t crc32c(const uint8_t *data, size_t size) {
    uint32_t crc = UINT32_MAX;
    size_t done = 0;
#ifdef ADD_WORD
    if (HAS_INSTRUCTION) {
        crc = add_words(crc, data, size / 8);
        done = size / 8 * 8;
    }
#endif
    for (; done < size; done++) crc = crc >> 8 ^ table[(crc ^ data[done]) & 0xFF];
    return ~crc;
}
