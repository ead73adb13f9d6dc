/*
 * The last resort where no rule says how to leave a frame: a search of the stack for its return
 * address. A stack is full of stale ones, so a word counts only if rules lead on from it, and the
 * calls on the way fit. The frame that it finds is marked as guessed.
 */
#pragma once

#include "daemon/unwind/walk.h"

/* With @record, where the frame pointer leads, it looks only for a caller which that would skip. */
bool stack_search_step(struct walk *walk, const struct caller_frame *record);

/* The step for RULE_TO_HANDLER, after which the frame pointer may be suspect. */
int stack_search_step_to_handler(struct walk *walk, const struct frame_rule *rule);

/* False if @rule may be followed after all, though it is no longer valid and must be found again.
 */
bool stack_search_step_past_suspect_fp(struct walk *walk, const struct frame_rule *rule);
