#include "common/programs.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int program_path(const char *name, char **ret)
{
	static const char helpers[] = "/libexec/profd";
	char directory[PATH_MAX];
	ssize_t size = readlink("/proc/self/exe", directory, sizeof(directory));

	if (size < 0)
		return -errno;

	char *slash = memrchr(directory, '/', (size_t)size);

	if (!slash)
		return -ENOENT;
	*slash = '\0';

	size_t length = strlen(directory);
	int is_helper = length >= strlen(helpers) && !strcmp(slash - strlen(helpers), helpers);

	return asprintf(ret, "%s/%s%s", directory, is_helper ? "../../" : "../", name) < 0 ? -ENOMEM
											   : 0;
}
