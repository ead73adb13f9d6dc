/* The copies that let a file be indexed after it has been overwritten. */
#include "daemon/code/code_file.h"

#include <fcntl.h>
#include <poll.h>

#include "common/buffer.h"
#include "tests/unit/memory_file.h"
#include "tests/unit/pipeline_rig.h"

#define COPIES_THAT_FIT 16

struct rig {
	struct target target;
	struct publisher publisher;
	struct jobs *jobs;
	struct code_files files;
	struct buffer program; /* padded to 1 MiB */
};

static void rig_init(struct rig *rig)
{
	AUTO_CLOSE int fd = open("/bin/true", O_RDONLY | O_CLOEXEC);

	*rig = (struct rig){ .target.open = open_nothing };
	assert_int_equal(buffer_read_fd(&rig->program, fd, MIB), 0);
	while (rig->program.size < MIB)
		buffer_put_u8(&rig->program, 0);
	assert_int_equal(jobs_create(false, &rig->jobs), 0);
	code_files_init(&rig->files, &rig->target, rig->jobs, &rig->publisher, NULL);
}

static void finish_jobs(struct rig *rig)
{
	while (!jobs_are_idle(rig->jobs)) {
		poll(&(struct pollfd){ .fd = jobs_fd(rig->jobs), .events = POLLIN }, 1, -1);
		jobs_collect(rig->jobs);
	}
}

static void rig_deinit(struct rig *rig)
{
	finish_jobs(rig);
	code_files_deinit(&rig->files);
	jobs_destroy(rig->jobs);
	publisher_deinit(&rig->publisher);
	buffer_deinit(&rig->program);
}

/* The file is offered a copy, and is then emptied. */
static struct code_file *add_overwritten(struct rig *rig)
{
	struct opened_file opened = { .fd = memory_file(rig->program.data, MIB) };

	assert_int_equal(fstat(opened.fd, &opened.identity), 0);

	struct code_file *file = code_files_add(
		&rig->files, &(struct raw_mapping){ .path = "/bin/program" }, &opened, 0);
	char *copy = malloc(MIB);

	if (!file || !copy)
		abort();
	code_file_keep_copy(file, memcpy(copy, rig->program.data, MIB));
	assert_int_equal(ftruncate(opened.fd, 0), 0);
	return file;
}

static bool can_be_indexed(struct rig *rig, struct code_file *file)
{
	code_file_prepare(file);
	finish_jobs(rig);
	return file->state == CODE_FILE_READY;
}

static void add_all_that_fit(struct rig *rig, struct code_file **ret)
{
	for (size_t i = 0; i < COPIES_THAT_FIT; i++)
		ret[i] = add_overwritten(rig);
}

static void copies_take_a_bounded_amount_of_memory(void **state)
{
	struct code_file *files[COPIES_THAT_FIT];
	struct rig rig;

	rig_init(&rig);
	add_all_that_fit(&rig, files);
	assert_false(can_be_indexed(&rig, add_overwritten(&rig)));
	for (size_t i = 0; i < COPIES_THAT_FIT; i++)
		assert_true(can_be_indexed(&rig, files[i]));
	rig_deinit(&rig);
}

static void a_copy_makes_room_once_it_is_indexed_unused_or_old(void **state)
{
	struct code_file *files[COPIES_THAT_FIT], *later[4];
	struct rig rig;

	rig_init(&rig);
	add_all_that_fit(&rig, files);
	assert_true(can_be_indexed(&rig, files[0]));
	code_file_release(files[1]);
	files[2]->copied_ns -= 5 * NS_PER_S;
	/* The others must not grow old on a slow machine. */
	for (size_t i = 3; i < COPIES_THAT_FIT; i++)
		files[i]->copied_ns += 3600 * NS_PER_S;
	code_files_trim(&rig.files, SIZE_MAX);

	for (size_t i = 0; i < ARRAY_SIZE(later); i++)
		later[i] = add_overwritten(&rig);
	for (size_t i = 0; i < ARRAY_SIZE(later); i++)
		assert_int_equal(can_be_indexed(&rig, later[i]), i < 3);
	assert_false(can_be_indexed(&rig, files[2]));
	assert_true(can_be_indexed(&rig, files[3]));
	rig_deinit(&rig);
}

UNIT_MAIN(cmocka_unit_test(copies_take_a_bounded_amount_of_memory),
	  cmocka_unit_test(a_copy_makes_room_once_it_is_indexed_unused_or_old))
