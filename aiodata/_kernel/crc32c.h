/* CRC32C, with the processor's instruction where it has one. */
#pragma once

#include <stddef.h>
#include <stdint.h>

uint32_t crc32c(const uint8_t *data, size_t size);
