#include "client/preload/report.h"

#include <fcntl.h>
#include <stdint.h>
#include <sys/mman.h>

#include "client/preload/segment.h"
#include "common/cleanup.h"

#ifdef __x86_64__
#define LARGEST_PAGE "4096"
#else
#define LARGEST_PAGE "65536"
#endif

_Static_assert(HEAP_PLAIN_ADDRESS - HEAP_STACK_ADDRESS == 16, "as the code is aligned");

/* Two empty functions, at the start of a page of this library. */
__asm__(".pushsection .text.reports, \"ax\", @progbits\n"
	".balign " LARGEST_PAGE "\n"
	".globl report_to_profd\n"
	".hidden report_to_profd\n"
	".type report_to_profd, @function\n"
	"report_to_profd:\n"
	".cfi_startproc\n"
	"ret\n"
	".balign 16\n"
	"ret\n"
	".cfi_endproc\n"
	".size report_to_profd, . - report_to_profd\n"
	".popsection");

typedef void report_function(uint64_t operation, uint64_t key, uint64_t weight, uint64_t origin);

__attribute__((visibility("hidden"))) report_function report_to_profd;

/* NOLINTBEGIN(performance-no-int-to-ptr): the session and the sampler agree on these addresses. */

/* The page is mapped from the file again, since a policy may forbid code in anonymous memory. */
bool report_prepare(void)
{
	struct code_segment own = segment_of(report_to_profd);
	off_t offset = own.offset + (off_t)((uintptr_t)report_to_profd - own.start);
	AUTO_CLOSE int fd = open(own.path, O_RDONLY | O_CLOEXEC);
	void *wanted = (void *)HEAP_REPORT_PAGE;

	return fd >= 0 && mmap(wanted, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED_NOREPLACE,
			       fd, offset) == wanted;
}

void report_send(struct heap_report report)
{
	bool has_stack = report.operation == HEAP_ALLOCATED || report.operation == HEAP_REMAINS;
	report_function *function =
		(report_function *)(has_stack ? HEAP_STACK_ADDRESS : HEAP_PLAIN_ADDRESS);

	function(report.operation, report.key, report.weight, report.origin);
}

/* NOLINTEND(performance-no-int-to-ptr) */
