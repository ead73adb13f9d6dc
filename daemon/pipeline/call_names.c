#include "daemon/pipeline/call_names.h"

#include <inttypes.h>
#include <seccomp.h>
#include <stdio.h>

#include "common/cleanup.h"

void call_names_deinit(struct call_names *names)
{
	map_deinit(&names->system_calls);
}

static uint32_t numbered(struct catalog *catalog, const char *kind, int64_t number)
{
	char text[48];

	snprintf(text, sizeof(text), "%s %" PRId64, kind, number);
	return catalog_add_text(catalog, text);
}

static uint32_t system_call(struct call_names *names, struct publisher *publisher,
			    const struct raw_sample *sample)
{
	uint32_t arch = seccomp_arch_native();

	if (sample->snapshot.machine == MACHINE_32_BIT)
		arch = arch == SCMP_ARCH_AARCH64 ? SCMP_ARCH_ARM : SCMP_ARCH_X86;
	if (names->epoch != publisher->epoch)
		map_clear(&names->system_calls);
	names->epoch = publisher->epoch;

	int number = (int)sample->number;
	uint64_t key = (uint64_t)arch << 32 | (uint32_t)number;
	uint32_t label = (uint32_t)map_get(&names->system_calls, key);

	if (label)
		return label;

	/* libseccomp gives negative numbers a meaning of its own. */
	AUTO_FREE char *name = number < 0 ? NULL : seccomp_syscall_resolve_num_arch(arch, number);

	if (!name)
		return numbered(&publisher->catalog, "syscall", sample->number);
	label = catalog_add_text(&publisher->catalog, name);
	return label && !map_set(&names->system_calls, key, label) ? label : 0;
}

static uint32_t soft_interrupt(struct catalog *catalog, int64_t number)
{
	/* As in /proc/softirqs; the list is part of the kernel's interface. */
	static const char *const names[] = { "HI",       "TIMER",   "NET_TX", "NET_RX",  "BLOCK",
					     "IRQ_POLL", "TASKLET", "SCHED",  "HRTIMER", "RCU" };

	return (uint64_t)number < ARRAY_SIZE(names) ? catalog_add_text(catalog, names[number])
						    : numbered(catalog, "softirq", number);
}

static uint32_t hard_interrupt(struct catalog *catalog, const struct raw_sample *sample)
{
	struct cursor bytes = sample->name;
	char name[64] = "";

	cursor_read(&bytes, name, MIN(cursor_left(&bytes), sizeof(name) - 1));
	return *name ? catalog_add_text(catalog, name) : numbered(catalog, "irq", sample->number);
}

uint32_t call_names_label(struct call_names *names, struct publisher *publisher,
			  enum profd_attribute_kind kind, const struct raw_sample *sample)
{
	switch (kind) {
	case PROFD_ATTRIBUTE_SYSCALL:
		return system_call(names, publisher, sample);
	case PROFD_ATTRIBUTE_SOFTIRQ:
		return soft_interrupt(&publisher->catalog, sample->number);
	case PROFD_ATTRIBUTE_HARDIRQ:
		return hard_interrupt(&publisher->catalog, sample);
	default:
		return 0;
	}
}
