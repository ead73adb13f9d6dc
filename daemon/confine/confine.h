/* The worker's sandbox. docs/security.md says what it guards against. */
#pragma once

/*
 * Call first, before any thread starts. Leaves the process untraceable, without capabilities, and
 * unable to open, execute, connect or signal: such calls fail with EPERM. sendmsg() works only
 * towards the broker and the opener, so that no descriptor can be passed to a client.
 */
int confine_worker(void);
