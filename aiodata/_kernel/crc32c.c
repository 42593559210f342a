#include "crc32c.h"

#include "word.h"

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

/* The instruction takes three cycles, but one can start in each. So three lanes go side by side. */
enum { LANE = 16 * WORD };

static uint32_t table[256];
static uint32_t lane_table[4][256]; /* what each byte of a CRC becomes after a lane of zeros */

static uint32_t add_byte(uint32_t crc, uint8_t byte) { return crc >> 8 ^ table[(crc ^ byte) & 0xFF]; }

/* This runs when the library is loaded, so threads only ever read the tables. */
__attribute__((constructor)) static void fill_tables(void) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0x82F63B78 : 0);
        table[byte] = crc;
    }
    for (uint32_t entry = 0; entry < 4 * 256; entry++) {
        uint32_t crc = entry % 256 << 8 * (entry / 256);
        for (int i = 0; i < LANE; i++) crc = add_byte(crc, 0);
        lane_table[entry / 256][entry % 256] = crc;
    }
}

#ifdef ADD_WORD
static inline uint64_t past_lane(uint64_t crc) {
    return lane_table[0][crc & 0xFF] ^ lane_table[1][crc >> 8 & 0xFF] ^
           lane_table[2][crc >> 16 & 0xFF] ^ lane_table[3][crc >> 24 & 0xFF];
}

WITH_INSTRUCTION static uint32_t add_words(uint32_t start, const uint8_t *at, const uint8_t *end) {
    uint64_t crc = start;
    for (; end - at >= 3 * LANE; at += 3 * LANE) {
        uint64_t second = 0, third = 0;
        for (size_t i = 0; i < LANE; i += WORD) {
            crc = ADD_WORD(crc, word_at(at + i));
            second = ADD_WORD(second, word_at(at + LANE + i));
            third = ADD_WORD(third, word_at(at + 2 * LANE + i));
        }
        crc = past_lane(past_lane(crc) ^ second) ^ third;
    }
    for (; at < end; at += WORD) crc = ADD_WORD(crc, word_at(at));
    return (uint32_t)crc;
}
#endif

uint32_t crc32c(const uint8_t *data, size_t size) {
    uint32_t crc = UINT32_MAX;
    size_t done = 0;
#ifdef ADD_WORD
    if (HAS_INSTRUCTION) {
        done = size / WORD * WORD;
        crc = add_words(crc, data, data + done);
    }
#endif
    for (; done < size; done++) crc = add_byte(crc, data[done]);
    return ~crc;
}
