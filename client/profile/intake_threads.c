/* Follows threads and processes, whose numbers are reused and whose names change. */
#include "client/profile/intake.h"

#define NO_NAME "[unknown]"

/* Like the other functions here that give an id, it gives 0 on failure. */
static uint32_t begin_process(struct profile *profile, uint32_t pid)
{
	struct intake *intake = profile->intake;
	struct profile_process process = { .pid = pid, .key = key_mix(pid, ++intake->serial) };

	if (vector_push(&profile->processes, process) ||
	    map_set(&intake->processes, pid, profile->processes.count - 1))
		return 0;
	return (uint32_t)profile->processes.count - 1;
}

static uint32_t name_thread(struct profile *profile, struct profile_thread thread, uint32_t name)
{
	struct intake *intake = profile->intake;

	thread.name = name;
	if (!name && profile_intern(profile, NO_NAME, strlen(NO_NAME), &thread.name))
		return 0;
	thread.key = key_mix(thread.birth_key, profile_text_key(profile, thread.name));

	uint64_t key = key_mix(thread.key, profile->processes.items[thread.process].moves);
	uint32_t id = find_or_add(&profile->threads, &intake->known_threads, key, thread);

	return id && !map_set(&intake->tasks, thread.tid, live_task(intake, id)) ? id : 0;
}

static uint32_t begin_thread(struct profile *profile, uint32_t pid, uint32_t tid, bool new_process)
{
	struct intake *intake = profile->intake;
	uint32_t process = new_process ? 0 : (uint32_t)map_get(&intake->processes, pid);
	struct profile_thread thread = {
		.tid = tid,
		.process = process ?: begin_process(profile, pid),
		.birth_key = key_mix(tid, ++intake->serial),
	};

	return thread.process ? name_thread(profile, thread, 0) : 0;
}

static uint32_t follow_move(struct profile *profile, uint32_t pid, uint32_t id)
{
	struct profile_thread thread = profile->threads.items[id];

	thread.process = (uint32_t)map_get(&profile->intake->processes, pid);
	return name_thread(profile, thread, thread.name);
}

int intake_find_thread(struct profile *profile, uint32_t pid, uint32_t tid, uint32_t *ret)
{
	uint32_t id = (uint32_t)map_get(&profile->intake->tasks, tid);
	const struct profile_process *process =
		&profile->processes.items[profile->threads.items[id].process];

	if (!id || process->pid != pid)
		id = begin_thread(profile, pid, tid, false);
	else if (process->is_superseded)
		id = follow_move(profile, pid, id);
	*ret = id;
	return id ? 0 : -ENOMEM;
}

static int start_thread(struct profile *profile, const struct profd_thread *given)
{
	uint32_t id;

	if (given->existing)
		return intake_find_thread(profile, given->pid, given->tid, &id)
			       ?: map_set(&profile->intake->tasks, given->tid,
					  live_task(profile->intake, id));
	id = begin_thread(profile, given->pid, given->tid, given->pid == given->tid);
	return id ? 0 : -ENOMEM;
}

static int rename_thread(struct profile *profile, const struct profd_thread *given)
{
	uint32_t name = translate(&profile->intake->strings, given->name);
	uint32_t id;

	if (given->exec && !begin_thread(profile, given->pid, given->tid, true))
		return -ENOMEM;
	if (intake_find_thread(profile, given->pid, given->tid, &id))
		return -ENOMEM;

	struct profile_thread thread = profile->threads.items[id];
	struct profile_process *process = &profile->processes.items[thread.process];

	if (given->pid == given->tid || !process->name)
		process->name = name;
	return name_thread(profile, thread, name) ? 0 : -ENOMEM;
}

int intake_thread_event(struct profile *profile, const struct profd_event *event)
{
	if (event->type == PROFD_EVENT_THREAD_START)
		return start_thread(profile, &event->thread);
	if (event->type == PROFD_EVENT_COMMAND)
		return rename_thread(profile, &event->thread);

	struct map *tasks = &profile->intake->tasks;
	uint64_t task = map_get(tasks, event->thread.tid);

	return task ? map_set(tasks, event->thread.tid, (uint32_t)task) : 0;
}

/* The samples so far keep the old record, and with it the old cgroup. */
static uint32_t move_process(struct profile *profile, uint32_t id)
{
	struct profile_process process = profile->processes.items[id];

	process.moves++;
	if (vector_push(&profile->processes, process) ||
	    map_set(&profile->intake->processes, process.pid, profile->processes.count - 1))
		return 0;
	profile->processes.items[id].is_superseded = true;
	return (uint32_t)profile->processes.count - 1;
}

int intake_process(struct profile *profile, const struct profd_process *given)
{
	uint32_t id = (uint32_t)map_get(&profile->intake->processes, given->pid)
			      ?: begin_process(profile, given->pid);
	uint32_t cgroup = profile->processes.items[id].cgroup;

	if (given->moved && cgroup && strcmp(profile_text(profile, cgroup), given->cgroup ?: ""))
		id = move_process(profile, id);
	if (!id)
		return -ENOMEM;

	struct profile_process *process = &profile->processes.items[id];
	const char *texts[] = { given->executable, given->cgroup, given->unit, given->container };
	uint32_t *strings[] = { &process->executable, &process->cgroup, &process->unit,
				&process->container };

	for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
		if (profile_intern(profile, texts[i], strlen(texts[i] ?: ""), strings[i]))
			return -ENOMEM;
	return 0;
}
