/*
 * What both web pages share. A page is the fixed text that the build assembles from page/, and then
 * its data: a JSON description, a NUL and a run of varints, deflated and in base64. In that form no
 * name can be taken for markup.
 */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "client/profile/summary.h"

/* Raw bytes as a printable JSON string, or NULL without memory. @text NULL is empty. */
json_t *page_text(const char *text);

static inline bool page_is_complete(const struct summary *summary)
{
	return summary->ended && summary->totals.reason != PROFD_END_FAILED;
}

/* Takes over @description, which is NULL if memory ran out while it was made. */
int page_write(json_t *description, const struct buffer *numbers, FILE *out);
