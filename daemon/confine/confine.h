/* The worker's sandbox. docs/security.md says what it guards against. */
#pragma once

/* LeakSanitizer must trace the process and read /proc. */
#ifdef PROFD_SANITIZED
#define CONFINE_HAS_FILTER 0
#else
#define CONFINE_HAS_FILTER 1
#endif

/*
 * Call first, before any thread starts. Leaves the process untraceable, without capabilities, and
 * unable to open, execute, connect or signal: such calls fail with EPERM. sendmsg() works only
 * towards the broker and the opener, so that no descriptor can be passed to a client.
 */
int confine_worker(void);
