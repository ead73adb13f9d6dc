#include "tests/unit/own_code.h"

#include <errno.h>
#include <fcntl.h>
#include <link.h>

#include "common/macros.h"

static struct code_region *find_region(struct code_finder *finder, uint64_t address)
{
	struct own_code *code = container_of(finder, struct own_code, finder);

	vector_for_each(object, &code->objects)
		if (address >= object->region.start && address < object->region.end)
			return &object->region;
	return NULL;
}

static int open_nothing(struct finder *finder, enum finder_place place, const char *path)
{
	return -ENOENT;
}

static int add_object(struct dl_phdr_info *info, size_t size, void *context)
{
	const char *path = info->dlpi_name[0] ? info->dlpi_name : "/proc/self/exe";
	struct own_object object = { .region.bias = info->dlpi_addr,
				     .is_libc = strstr(path, "/libc.so") };
	struct finder finder = { open_nothing };
	struct own_code *code = context;

	if (info->dlpi_name[0] && !object.is_libc && !strstr(path, "/libasan") &&
	    !strstr(path, "/libcmocka"))
		return 0;
	for (const ElfW(Phdr) *segment = info->dlpi_phdr;
	     segment < info->dlpi_phdr + info->dlpi_phnum; segment++) {
		if (segment->p_type == PT_LOAD && segment->p_flags & PF_X) {
			object.region.start = info->dlpi_addr + segment->p_vaddr;
			object.region.end = object.region.start + segment->p_memsz;
		}
	}
	object.fd = open(path, O_RDONLY | O_CLOEXEC);
	return binary_create(object.fd, path, &finder, &object.binary)
		       ?: unwind_rules_create(object.binary, &object.region.rules) ?: vector_push(&code->objects, object);
}

void own_code_init(struct own_code *code)
{
	struct own_object generated = { { GENERATED_START, GENERATED_END }, .fd = -1 };

	*code = (struct own_code){ { find_region } };
	if (dl_iterate_phdr(add_object, code) || vector_push(&code->objects, generated))
		abort();
}

void own_code_deinit(struct own_code *code)
{
	vector_for_each(object, &code->objects) {
		unwind_rules_destroy(object->region.rules);
		binary_destroy(object->binary);
		close_guard(&object->fd);
	}
	vector_deinit(&code->objects);
}
