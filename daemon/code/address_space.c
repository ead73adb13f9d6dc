#include "daemon/code/address_space.h"

#include <fnmatch.h>

static void region_release(const struct region *region)
{
	mapped_file_release(region->file);
	mapped_file_release(region->data.file);
}

void address_space_deinit(struct address_space *space)
{
	vector_for_each(region, &space->regions)
		region_release(region);
	vector_deinit(&space->regions);
}

int address_space_copy(struct address_space *to, const struct address_space *from)
{
	if (vector_reserve(&to->regions, from->regions.count))
		return -ENOMEM;
	vector_for_each(region, &from->regions) {
		to->regions.items[to->regions.count] = *region;
		/* Binding it again tells whoever must know of the new process. */
		to->regions.items[to->regions.count++].bound = false;
		mapped_file_hold(region->file);
		mapped_file_hold(region->data.file);
	}
	return 0;
}

/* The index of the first region that ends above @address. */
static size_t first_above(const struct address_space *space, uint64_t address)
{
	size_t low = 0, high = space->regions.count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (space->regions.items[middle].code.end <= address)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

struct region *address_space_find(const struct address_space *space, uint64_t address)
{
	size_t index = first_above(space, address);

	if (index == space->regions.count || space->regions.items[index].code.start > address)
		return NULL;
	return &space->regions.items[index];
}

static struct region part_of(const struct region *whole, uint64_t start, uint64_t end)
{
	return (struct region){
		.code = { .start = start, .end = end },
		.offset = whole->offset + (start - whole->code.start),
		.file = mapped_file_hold(whole->file),
		.certain_from_ns = whole->certain_from_ns,
		.data = { mapped_file_hold(whole->data.file), whole->data.address,
			  whole->data.offset },
		.replaced_file = whole->replaced_file,
		.is_shared = whole->is_shared,
		.reused = whole->reused,
		.unmapped = whole->unmapped,
	};
}

static bool held_another_file(const struct region *region, const struct mapped_file *file)
{
	return region->reused || (region->file && (!file || region->file->inode != file->inode));
}

int address_space_map(struct address_space *space, uint64_t start, uint64_t end, uint64_t offset,
		      struct mapped_file *file)
{
	if (vector_reserve(&space->regions, space->regions.count + 2))
		return -ENOMEM;

	struct region *regions = space->regions.items;
	size_t first = first_above(space, start), last = first;
	struct region parts[3];
	size_t count = 0;
	bool reused = false;

	for (; last < space->regions.count && regions[last].code.start < end; last++)
		reused |= held_another_file(&regions[last], file);
	if (first < last && regions[first].code.start < start)
		parts[count++] = part_of(&regions[first], regions[first].code.start, start);
	parts[count++] = (struct region){ .code = { .start = start, .end = end },
					  .offset = offset,
					  .file = mapped_file_hold(file),
					  .reused = reused };
	if (first < last && regions[last - 1].code.end > end)
		parts[count++] = part_of(&regions[last - 1], end, regions[last - 1].code.end);

	for (size_t i = first; i < last; i++)
		region_release(&regions[i]);
	memmove(regions + first + count, regions + last,
		(space->regions.count - last) * sizeof(*regions));
	memcpy(regions + first, parts, count * sizeof(*regions));
	space->regions.count += first + count - last;
	return 0;
}

bool memory_may_hold_generated_code(const struct mapped_file *file, uint64_t start)
{
	/* The kernel's own page of system calls is anonymous too, but lies in its half. */
	return file ? !fnmatch(MEMFD_PATTERN, file->path, 0) : start <= INT64_MAX;
}

int region_adopt_moved_code(struct region *region, uint64_t address)
{
	struct following_data *data = &region->data;
	int result = mapped_file_await_open(data->file);
	uint64_t offset;

	/* It may be any file of data, whose absence deserves no notice. */
	if (!result && mapped_file_fd(data->file) >= 0)
		result = mapped_file_prepare(data->file);

	const struct binary *binary = mapped_file_binary(data->file);

	if (result || !binary ||
	    !binary_find_loaded_code(binary, data->offset, data->address, address, &offset))
		return result;
	mapped_file_release(region->file);
	region->file = take_ptr(data->file);
	region->offset = offset - (address - region->code.start);
	region->replaced_file = true;
	return 0;
}

void address_space_age(struct address_space *space)
{
	size_t kept = 0;

	vector_for_each(region, &space->regions) {
		if (region->unmapped) {
			region_release(region);
		} else {
			region->unmapped = true;
			space->regions.items[kept++] = *region;
		}
	}
	space->regions.count = kept;
}

void address_space_doubt(struct address_space *space)
{
	vector_for_each(region, &space->regions) {
		region->certain_from_ns = REGION_IN_DOUBT;
		region->bound = false;
		region->code.rules = NULL;
	}
}
