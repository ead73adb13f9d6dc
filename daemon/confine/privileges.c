#include "daemon/confine/privileges.h"

#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

struct privileges privileges_get(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct halves[2] = { 0 };

	syscall(SYS_capget, &header, halves);
	return (struct privileges){
		.permitted = (uint64_t)halves[1].permitted << 32 | halves[0].permitted,
		.effective = (uint64_t)halves[1].effective << 32 | halves[0].effective,
		.inheritable = (uint64_t)halves[1].inheritable << 32 | halves[0].inheritable,
	};
}

int privileges_set(struct privileges privileges)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct halves[2];

	for (int i = 0; i < 2; i++) {
		halves[i].permitted = (uint32_t)(privileges.permitted >> 32 * i);
		halves[i].effective = (uint32_t)(privileges.effective >> 32 * i);
		halves[i].inheritable = (uint32_t)(privileges.inheritable >> 32 * i);
	}
	return syscall(SYS_capset, &header, halves) < 0 ? -errno : 0;
}
