#include "daemon/runtimes/required_walker.h"

bool require_walker(struct runtime_host *host, const char *language,
		    const struct runtime_image *image, const struct walker_assignment *assignment)
{
	const struct walker_request request = { *assignment, image->pid, image->found_at_attach };

	if (host->target->request_walker(host->target, &request) != -ENOTSUP)
		return true;
	publisher_notice(host->publisher, PROFD_ERROR_RUNTIME_HINT,
			 "%s functions are shown only with BPF: use the profd service, or "
			 "run profctl as root, without --capture perf",
			 language);
	return false;
}
