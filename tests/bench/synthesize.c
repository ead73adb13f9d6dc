/* Writes a made-up recording of any length to stdout. */
#include "common/log.h"
#include "common/parse.h"
#include "proto/recording_writer.h"
#include "tests/unit/made_up.h"

static int write_event(void *writer, const struct profd_event *event)
{
	return recording_writer_put_event(writer, event);
}

int main(int argc, char **argv)
{
	AUTO(recording_writer_destroy_guard) struct recording_writer *writer = NULL;
	struct made_up plan = { .take = write_event };
	int r = 0;

	for (int option; !r && (option = getopt(argc, argv, "as:e:")) != -1;) {
		if (option == 'a')
			plan.all_events = true;
		else
			r = option == '?' ||
			    parse_unsigned(optarg, 0, UINT64_MAX,
					   option == 's' ? &plan.seed : &plan.samples_per_epoch);
	}
	if (r || argc - optind != 1 || parse_unsigned(argv[optind], 0, UINT64_MAX, &plan.samples)) {
		log_message("usage: synthesize [-a (all events)] [-s SEED] [-e SAMPLES_PER_EPOCH] "
			    "SAMPLES > FILE");
		return 2;
	}
	r = recording_writer_create(STDOUT_FILENO, &writer);
	plan.context = writer;
	r = r ?: made_up_run(&plan) ?: recording_writer_flush(writer);
	return r && log_errno(r, "cannot write the recording");
}
