#include "daemon/capture/programs/walkers.h"

#include <bpf/bpf.h>
#include <stdio.h>
#include <sys/pidfd.h>

#include "daemon/capture/programs/bpf_programs.h"
#include "daemon/capture/programs/skeleton.h"

#define MAX_MAPS 64 /* of one program; the kernel's limit */

/* What daemon/bpf/runtimes/ makes of a row of the table. */
#define WALKER_NAMES(ID, name) [WALKER_##ID] = { "walk_" #name, "traced_" #name, "blocked_" #name },

static const struct walker_names {
	const char *plain;
	const char *traced;
	const char *blocked_reporter;
} names[WALKER_COUNT] = { WALKERS(WALKER_NAMES) };

struct walker {
	bool tried;
	bool loaded;
	bool assigned;
	struct bpf_object *blocked_reporter; /* loaded when it is first needed */
};

struct walkers {
	const struct programs *session;
	int types_fd;
	struct bpf_object *copier; /* of assignments; loaded when it is first needed */
	bool cannot_report;
	struct walker by_id[WALKER_COUNT];
};

DEFINE_GUARD(struct bpf_object *, bpf_object__close)

int walkers_create(const struct programs *session, int types_fd, struct walkers **ret)
{
	AUTO_CLOSE int owned = types_fd;
	struct walkers *walkers = calloc(1, sizeof(*walkers));

	if (!walkers)
		return -ENOMEM;
	walkers->session = session;
	walkers->types_fd = take_fd(&owned);
	*ret = walkers;
	return 0;
}

void walkers_destroy(struct walkers *walkers)
{
	if (!walkers)
		return;
	for (size_t id = 0; id < WALKER_COUNT; id++)
		bpf_object__close(walkers->by_id[id].blocked_reporter);
	bpf_object__close(walkers->copier);
	close(walkers->types_fd);
	free(walkers);
}

static int describe_program(const struct bpf_program *program, struct bpf_prog_info *info)
{
	return bpf_obj_get_info_by_fd(bpf_program__fd(program), info, &(__u32){ sizeof(*info) });
}

/* Makes @program of the same type as @model, which is loaded, and for the same hook. */
static int imitate(struct bpf_program *program, const struct bpf_program *model)
{
	struct bpf_prog_info info = { 0 };

	if (bpf_program__type(model) != BPF_PROG_TYPE_TRACING)
		return bpf_program__set_type(program, bpf_program__type(model))
			       ?: bpf_program__set_expected_attach_type(
					  program, bpf_program__expected_attach_type(model));

	int error = describe_program(model, &info);

	/* As kernel_types.c arranges, such a program's target is the id of its hook. */
	return error ?: bpf_program__set_attach_target(program, (int)info.attach_btf_id, NULL);
}

/*
 * libbpf loads an object only once. So this loads one program from a fresh copy, which shares the
 * session's maps and variables.
 */
static int load_program(const struct walkers *walkers, const char *name,
			const struct bpf_program *model, struct bpf_object **ret)
{
	const struct bpf_object *session = walkers->session->obj;
	char types_path[32];
	LIBBPF_OPTS(bpf_object_open_opts, options, .btf_custom_path = types_path);

	snprintf(types_path, sizeof(types_path), "/proc/self/fd/%d", walkers->types_fd);

	AUTO(bpf_object__close_guard)
	struct bpf_object *copy = bpf_object__open_mem(
		walkers->session->skeleton->data, walkers->session->skeleton->data_sz, &options);
	struct bpf_program *program;
	struct bpf_map *map, *shared = NULL;
	int error = 0;

	if (!copy)
		return -errno;
	bpf_object__for_each_map(map, copy)
	{
		shared = bpf_object__next_map(session, shared);
		if (!bpf_map__autocreate(shared))
			bpf_map__set_autocreate(map, false);
		else if (!error)
			error = bpf_map__reuse_fd(map, bpf_map__fd(shared));
	}
	bpf_object__for_each_program(program, copy)
		bpf_program__set_autoload(program, false);
	program = bpf_object__find_program_by_name(copy, name);
	select_program(program);
	if (!error)
		error = imitate(program, model);
	if (!error)
		error = bpf_object__load(copy);
	if (!error)
		*ret = take_ptr(copy);
	return error;
}

/* 1 if @program is loaded and uses the map with this id; 0 if not. */
static int uses_map(const struct bpf_program *program, __u32 map_id)
{
	__u32 ids[MAX_MAPS];
	struct bpf_prog_info info = { .map_ids = (uintptr_t)ids, .nr_map_ids = ARRAY_SIZE(ids) };

	if (!bpf_program__autoload(program))
		return 0;

	int error = describe_program(program, &info);

	for (size_t i = 0; !error && i < MIN(info.nr_map_ids, ARRAY_SIZE(ids)); i++)
		if (ids[i] == map_id)
			return 1;
	return error;
}

/* The table keeps the program. */
static int add_to_table(const struct walkers *walkers, enum walker_id id,
			const struct bpf_map *table, const struct bpf_program *caller)
{
	const char *name = bpf_program__type(caller) == BPF_PROG_TYPE_TRACING ? names[id].traced
									      : names[id].plain;
	AUTO(bpf_object__close_guard) struct bpf_object *object = NULL;
	int error = load_program(walkers, name, caller, &object);

	if (error)
		return error;

	int fd = bpf_program__fd(bpf_object__find_program_by_name(object, name));

	return bpf_map_update_elem(bpf_map__fd(table), &(__u32){ id }, &fd, BPF_ANY);
}

/* Does nothing if no program of this session calls through @table. */
static int fill_table(const struct walkers *walkers, enum walker_id id, const struct bpf_map *table)
{
	struct bpf_map_info info = { 0 };
	struct bpf_program *caller;
	int error = bpf_obj_get_info_by_fd(bpf_map__fd(table), &info, &(__u32){ sizeof(info) });

	if (error)
		return error;
	bpf_object__for_each_program(caller, walkers->session->obj) {
		int uses = uses_map(caller, info.id);

		if (uses)
			return uses < 0 ? uses : add_to_table(walkers, id, table, caller);
	}
	return 0;
}

static int fill_tables(const struct walkers *walkers, enum walker_id id)
{
	struct bpf_map *map;
	int error = 0;

	bpf_object__for_each_map(
		map, walkers->session->obj) if (!error && bpf_map__autocreate(map) &&
						bpf_map__type(map) == BPF_MAP_TYPE_PROG_ARRAY)
		error = fill_table(walkers, id, map);
	return error;
}

/* Loads the iterator into *@object if that is NULL, and runs it if the session is running. */
static int iterate(const struct walkers *walkers, const char *name, struct bpf_object **object)
{
	const struct programs *session = walkers->session;
	int error =
		*object ? 0 : load_program(walkers, name, session->progs.report_blocked, object);

	if (error || !session->bss->state.running)
		return error;
	return bpf_programs_iterate(bpf_object__find_program_by_name(*object, name));
}

int walkers_report_blocked(struct walkers *walkers)
{
	const struct programs *session = walkers->session;

	if (!session->bss->state.has_walkers || walkers->cannot_report ||
	    !bpf_program__autoload(session->progs.report_blocked))
		return 0;

	int error = iterate(walkers, bpf_program__name(session->progs.copy_assignments),
			    &walkers->copier);

	for (enum walker_id id = 0; !error && id < WALKER_COUNT; id++)
		if (walkers->by_id[id].assigned)
			error = iterate(walkers, names[id].blocked_reporter,
					&walkers->by_id[id].blocked_reporter);
	/* The session goes on without these reports, and can still be started or resumed. */
	walkers->cannot_report = error;
	return error;
}

int walkers_assign(struct walkers *walkers, const struct walker_request *request)
{
	const struct programs *session = walkers->session;
	enum walker_id id = request->assignment.walker;
	struct member member;

	if (id == WALKER_NONE || id >= WALKER_COUNT)
		return 0;

	struct walker *walker = &walkers->by_id[id];

	if (!walker->tried) {
		int error = fill_tables(walkers, id);

		walker->tried = true;
		walker->loaded = !error;
		if (error)
			return error;
	}
	if (!walker->loaded || !request->pid)
		return 0;

	AUTO_CLOSE int pidfd = pidfd_open((pid_t)request->pid, 0);

	/* The process may have ended, or be none of the session's. */
	if (pidfd < 0 || bpf_map_lookup_elem(bpf_map__fd(session->maps.members), &pidfd, &member))
		return 0;

	int error = bpf_map_update_elem(bpf_map__fd(session->maps.assignments), &pidfd,
					&request->assignment, BPF_ANY);

	if (error)
		return error == -ENOENT ? 0 : error;
	walker->assigned = session->bss->state.has_walkers = true;
	if (!request->found_at_attach || !bpf_program__autoload(session->progs.report_blocked))
		return 0;
	error = walkers_report_blocked(walkers);
	if (error || !session->bss->state.running)
		return error;
	return bpf_programs_iterate(session->progs.report_blocked);
}

int walkers_try(struct walkers *walkers)
{
	int error = 0;

	for (enum walker_id id = WALKER_NONE + 1; !error && id < WALKER_COUNT; id++) {
		walkers->by_id[id].assigned = walkers->session->bss->state.has_walkers = true;
		error = fill_tables(walkers, id);
	}
	return error ?: walkers_report_blocked(walkers);
}

size_t walkers_descriptors(const struct walkers *walkers)
{
	size_t objects = walkers->copier != NULL;

	for (size_t id = 0; id < WALKER_COUNT; id++)
		objects += walkers->by_id[id].blocked_reporter != NULL;
	/* An object holds its maps, its program and its BTF. */
	return 1 + objects * ((size_t)walkers->session->skeleton->map_cnt + 2);
}
