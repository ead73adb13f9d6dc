/* Decodes the records of daemon/capture/bpf_record.h. */
#pragma once

#include "daemon/pipeline/record.h"

/* Returns 0 or -EBADMSG. */
int bpf_decode(enum machine machine, const void *data, size_t size, struct record *ret);
