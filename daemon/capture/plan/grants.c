#include "daemon/capture/plan/grants.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>

#include "common/packet.h"
#include "common/proc_tasks.h"

/* The opener runs as the caller, who can stop it. */
#define PATIENCE_MS 5000

static int send_packet(int opener_fd, const struct opener_grant *grant, size_t size, int fd)
{
	struct pollfd room = { .fd = opener_fd, .events = POLLOUT };
	int error;

	while ((error = packet_send(opener_fd, grant, size, fd, MSG_DONTWAIT)) == -EAGAIN)
		if (!poll(&room, 1, PATIENCE_MS))
			return -ETIMEDOUT;
	return error == -EPIPE || error == -ECONNRESET ? 0 : error;
}

int grant_send(int opener_fd, enum grant_type type, uint32_t count, int fd)
{
	const struct opener_grant grant = { .type = type, .count = count };

	return send_packet(opener_fd, &grant, offsetof(struct opener_grant, processes), fd);
}

int grant_tasks(int opener_fd, const struct task_list *tasks)
{
	struct opener_grant grant;
	int error = 0;

	if (tasks->whole_system)
		return grant_send(opener_fd, tasks->cgroup_fd < 0 ? GRANT_EVERYONE : GRANT_CGROUP,
				  0, tasks->cgroup_fd);

	memset(&grant, 0, sizeof(grant));
	grant.type = GRANT_PROCESSES;
	for (size_t i = 0; !error && i < tasks->processes.count; i++) {
		grant.processes[grant.count].pid = tasks->processes.items[i].pid;
		grant.processes[grant.count].start_ticks = tasks->processes.items[i].start_ticks;
		if (++grant.count == GRANT_BATCH || i + 1 == tasks->processes.count) {
			error = send_packet(opener_fd, &grant, sizeof(grant), -1);
			grant.count = 0;
		}
	}
	return error;
}

/* @ret gets, by pid, one more than the latest time at which that member can have started. */
static int receive_members(int reply_fd, struct map *ret)
{
	struct pollfd input = { .fd = reply_fd, .events = POLLIN };
	struct opener_grant batch;

	while (poll(&input, 1, PATIENCE_MS)) {
		ssize_t size = packet_receive(reply_fd, &batch, sizeof(batch), MSG_DONTWAIT, NULL);

		if (size == -EAGAIN)
			continue;
		if (size <= 0)
			return (int)size;
		if (size != sizeof(batch) || batch.count > GRANT_BATCH)
			return -EBADMSG;
		for (size_t i = 0; i < batch.count; i++)
			if (map_set(ret, (uint64_t)batch.processes[i].pid,
				    batch.processes[i].start_ticks + 1))
				return -ENOMEM;
	}
	return -ETIMEDOUT;
}

static bool is_member(const void *members, pid_t pid)
{
	uint64_t too_late_ticks = map_get(members, (uint64_t)pid);
	struct proc_stat stat;

	return too_late_ticks && !proc_task_stat(pid, pid, &stat) &&
	       stat.start_ticks < too_late_ticks;
}

int grants_adopt_members(int opener_fd, struct task_list *tasks)
{
	AUTO(map_deinit) struct map members = { 0 };
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
		return -errno;

	AUTO_CLOSE int reply_fd = ends[0];
	int error = grant_send(opener_fd, GRANT_LIST_MEMBERS, 0, ends[1]);

	close(ends[1]);
	if (!error)
		error = receive_members(reply_fd, &members);
	return error ?: task_list_adopt(tasks, is_member, &members);
}
