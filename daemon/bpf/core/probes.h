/*
 * What the programs on uprobes share: the budget's accounts, and the pairing of a function's exit
 * with its entry. Such a program can be preempted, so it keeps nothing in per-CPU scratch space.
 *
 * No return address is ever changed. A call is known by where its frame lies, so recursion needs no
 * count, and a call that an exception or longjmp() has left is simply replaced by the next there.
 */
#pragma once

#include "daemon/bpf/core/records.h"
#include "daemon/wire/probes.h"

#define MAX_OPEN_CALLS 65536
/* A program that seems to have run for longer was preempted. */
#define MAX_PROGRAM_NS 100000

struct probe_hit {
	struct member *member;
	__u64 time_ns;
	struct probe_place place;
};

struct probe_call {
	__u64 start_ns;
	__u64 notes[2];       /* for the program that follows it */
	__u32 return_address; /* its low half, which arm64 does not sign */
	bool repeats;
	bool has_return_site;
};

struct call_key {
	__u32 pid;
	__u16 probe;
	__u16 period;
	__u64 owner;    /* a goroutine, the thread of a span, or 0 */
	__u64 position; /* on the stack, or among nested spans */
};

struct probe_state probe_state;
bool probe_has_begun[PROBE_MAX];

/* The loader makes the maps whose names begin with "probe_" only if the session has probes. */
struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, PROBE_MAX);
	__type(key, __u32);
	__type(value, struct probe_tally);
} probe_tallies SEC(".maps");

/* Only a hint, so it does no harm if another thread has come between. */
struct last_hit {
	__u64 pc;
	__u64 end_ns;
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct last_hit);
} probe_last_hit SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, MAX_OPEN_CALLS);
	__type(key, struct call_key);
	__type(value, struct probe_call);
} probe_calls SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, MAX_OPEN_CALLS);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, struct return_site);
	__type(value, bool);
} probe_return_sites SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 65536);
} probe_births SEC(".maps");

#define probe_count(probe_id, field, amount)                                            \
	do {                                                                            \
		__u32 id_ = probe_id;                                                   \
		struct probe_tally *tally_ = bpf_map_lookup_elem(&probe_tallies, &id_); \
		if (tally_)                                                             \
			__sync_fetch_and_add(&tally_->field, amount);                   \
	} while (0)

static __always_inline __u64 probe_register(int dwarf_number)
{
	return user_registers(bpf_get_current_task_btf())[saved_word_of(dwarf_number)];
}

#ifdef __TARGET_ARCH_x86
#define probe_argument(context, index) probe_register((index) == 0 ? 5 : (index) == 1 ? 4 : 1)
#else
#define probe_argument(context, index) probe_register(index)
#endif
#define probe_result(context) probe_register(0)

/*
 * Functions that end in the same tail call share its returns. Each of their programs runs in the
 * one trap, sooner after the last than another trap could come.
 */
__noinline int charge_trap(__u32 probe, __u32 flags, __u64 time_ns)
{
	struct last_hit *last = bpf_map_lookup_elem(&probe_last_hit, &(__u32){ 0 });
	struct probe_tally *tally = bpf_map_lookup_elem(&probe_tallies, &probe);
	__u64 cost_ns = flags & PLACE_IS_STEPPED ? probe_state.stepped_ns : probe_state.emulated_ns;
	__u64 pc = user_registers(bpf_get_current_task_btf())[SAVED_PC];

	if (!last || !tally)
		return 0;
	__sync_fetch_and_add(&tally->cost_ns, cost_ns);
	if (last->pc == pc && time_ns - last->end_ns < probe_state.emulated_ns / 2)
		__sync_fetch_and_add(&tally->shared_ns, cost_ns);
	*last = (struct last_hit){ pc, time_ns };
	return 0;
}

__noinline int charge_program(__u32 probe, __u64 start_ns)
{
	struct last_hit *last = bpf_map_lookup_elem(&probe_last_hit, &(__u32){ 0 });
	__u64 end_ns = bpf_ktime_get_ns(), spent_ns = end_ns - start_ns;

	probe_count(probe, cost_ns, spent_ns < MAX_PROGRAM_NS ? spent_ns : MAX_PROGRAM_NS);
	if (last)
		last->end_ns = end_ns;
	return 0;
}

/* False if the hit is not to be reported. It has cost the target its trap all the same. */
static __always_inline bool probe_begin(void *context, struct probe_hit *hit)
{
	__u64 cookie = bpf_get_attach_cookie(context);

	/* The compiler may copy a member that is never used, and the verifier wants it set. */
	*hit = (struct probe_hit){ .time_ns = bpf_ktime_get_ns() };
	__builtin_memcpy(&hit->place, &cookie, sizeof(cookie));

	__u64 probe = hit->place.probe;

	opaque(probe);
	if (probe >= PROBE_MAX || probe_state.is_removed[probe])
		return false;
	charge_trap(probe, hit->place.flags, hit->time_ns);
	/* A wildcard may put the exits of hundreds of functions that never run on one busy return.
	 */
	if (!probe_has_begun[probe]) {
		if (hit->place.role > PROBE_ROLE_ENTRY && hit->place.role <= PROBE_ROLE_RETURN_SITE)
			return false;
		probe_has_begun[probe] = true;
	}
	hit->member = visible_member(bpf_get_current_task_btf());
	return hit->member;
}

static __always_inline void probe_end(const struct probe_hit *hit)
{
	charge_program(hit->place.probe, hit->time_ns);
}

static __always_inline __u64 read_user_word(__u64 address)
{
	return read_word(NULL, false, address);
}

static __always_inline __u32 return_address_of(const __u64 *saved, __u64 entry_sp, __u8 role)
{
	if (role == PROBE_ROLE_RETURN_SITE)
		return saved[SAVED_PC];
#ifdef __TARGET_ARCH_x86
	return read_user_word(entry_sp);
#else
	return saved[30];
#endif
}

/* It takes a copy, since Linux 6.1 refuses a global function's argument as a map's value. */
static __always_inline void keep_call(const struct call_key *key, struct probe_call call)
{
	bpf_map_update_elem(&probe_calls, key, &call, BPF_ANY);
}

static __always_inline void begin_call(const struct probe_place *place, struct probe_call *call)
{
	/* The step comes after this program, and is no part of the call. */
	call->start_ns = bpf_ktime_get_ns();
	if (place->flags & PLACE_IS_STEPPED)
		call->start_ns += probe_state.stepped_ns - probe_state.emulated_ns;
	probe_count(place->probe, begun, 1);
}

static __always_inline void take_call(const struct call_key *key, const struct probe_call *open,
				      struct probe_call *ret)
{
	*ret = *open;
	bpf_map_delete_elem(&probe_calls, key);
}

/* Global, so that it is verified once, and its frame is no part of the chain that writes records.
 */
__noinline int follow_call(__u64 cookie, __u32 pid, struct probe_call *call)
{
	const __u64 *saved = user_registers(bpf_get_current_task_btf());
	struct probe_place place;

	__builtin_memcpy(&place, &cookie, sizeof(place));

	__u64 entry_sp = saved[SAVED_SP] + place.frame_bytes;
	__u32 return_address = return_address_of(saved, entry_sp, place.role);
	struct call_key key = { pid, place.probe, probe_state.period, 0, entry_sp };

	if (!call)
		return false;
	/* When Go moves a stack, every frame keeps its distance from the top. */
	if (place.flags & PLACE_IN_GO) {
		key.owner = saved[SAVED_GOROUTINE];
		key.position -= read_user_word(
			key.owner + __builtin_offsetof(struct goroutine_head, stack.end));
	}

	struct probe_call *open = bpf_map_lookup_elem(&probe_calls, &key);

	if (open && open->return_address != return_address)
		open = NULL;
	opaque(open);
	if (place.role == PROBE_ROLE_ENTRY && !(open && open->repeats)) {
		struct return_site site = { place.probe, return_address - saved[SAVED_PC] };

		call->return_address = return_address;
		call->has_return_site = place.flags & PLACE_HAS_RETURN_SITES &&
					bpf_map_lookup_elem(&probe_return_sites, &site);
		begin_call(&place, call);
		keep_call(&key, *call);
		open = place.second_role ? bpf_map_lookup_elem(&probe_calls, &key) : NULL;
	}
	if (!open)
		return false;

	__u8 role = place.role == PROBE_ROLE_ENTRY ? place.second_role : place.role;

	if (role == PROBE_ROLE_ENTRY || role == PROBE_ROLE_REPEAT) {
		open->repeats = role == PROBE_ROLE_REPEAT;
		return false;
	}
	if (role == PROBE_ROLE_TAIL_JUMP) {
		if (open->has_return_site)
			return false;
		probe_count(place.probe, cut_short, 1);
	}
	take_call(&key, open, call);
	probe_count(place.probe, ended, 1);
	return true;
}

/*
 * An end belongs to the thread's latest start. The entry at position 0 counts the open spans and
 * has the start of the outermost, so only a nested one adds an entry to the table.
 */
__noinline int follow_span(__u64 cookie, __u32 tid, struct probe_call *call)
{
	struct probe_place place;

	__builtin_memcpy(&place, &cookie, sizeof(place));

	struct call_key key = { 0, place.probe, probe_state.period, tid, 0 };

	if (!call)
		return false;

	struct probe_call *outermost = bpf_map_lookup_elem(&probe_calls, &key);

	if (!outermost) {
		keep_call(&key, *call);
		outermost = bpf_map_lookup_elem(&probe_calls, &key);
		if (!outermost)
			return false;
	}
	if (place.role == PROBE_ROLE_SPAN_START) {
		key.position = outermost->notes[0]++;
		begin_call(&place, call);
		if (key.position)
			keep_call(&key, *call);
		else
			outermost->start_ns = call->start_ns;
		return false;
	}
	if (!outermost->notes[0])
		return false;
	key.position = --outermost->notes[0];
	if (key.position) {
		struct probe_call *nested = bpf_map_lookup_elem(&probe_calls, &key);

		if (!nested)
			return false;
		take_call(&key, nested, call);
	} else {
		call->start_ns = outermost->start_ns;
	}
	probe_count(place.probe, ended, 1);
	return true;
}

/*
 * For each hit of a PROBE_CALL or a PROBE_SPAN. At an entry it keeps @call, which must be zero but
 * for a function's notes. It is true where a call ends, and @call is then what was kept.
 */
static __always_inline bool probe_follow_call(void *context, const struct probe_hit *hit,
					      struct probe_call *call)
{
	__u64 cookie = bpf_get_attach_cookie(context);

	if (hit->place.role >= PROBE_ROLE_SPAN_START)
		return follow_span(cookie, hit->member->tid, call);
	return follow_call(cookie, hit->member->pid, call);
}

/* A uprobe belongs to one process, and is not inherited, so the broker must hear of each new one.
 */
SEC("tp_btf/sched_process_fork")
int report_birth(__u64 *arguments)
{
	struct task_struct *child = (void *)arguments[1];
	struct member *member = child->pid == child->tgid ? member_of(child) : NULL;

	if (!member)
		return 0;

	struct probe_birth birth = { bpf_ktime_get_ns(), member->pid };

	if (bpf_ringbuf_output(&probe_births, &birth, sizeof(birth), 0))
		__sync_fetch_and_add(&state.lost_tasks, 1);
	return 0;
}
