/* What the writer and the reader of recordings agree on. docs/encodings.md specifies the format. */
#pragma once

#include "common/macros.h"

/* A skippable zstd frame, so that zstd itself can unpack a recording. */
#define RECORDING_MAGIC "\x5d\x2a\x4d\x18\x08\0\0\0PROFDREC"
#define RECORDING_MAGIC_BYTES (sizeof(RECORDING_MAGIC) - 1)

/* A frame unpacks to no more than this, and to no more than this many times its own size. */
#define RECORDING_MAX_FRAME_BYTES MIB
#define RECORDING_MAX_RATIO 256
