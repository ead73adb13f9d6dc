/*
 * Which file a system call uses. It is looked up as each call begins, since the call itself
 * or another thread may close the descriptor, and its number may then be given to another file.
 */
#pragma once

#include "daemon/bpf/core/calls.h"
#include "daemon/wire/descriptors.h"

#define MAX_NAME_BYTES 256
#define MAX_PATH_STEPS 256

/* By the number of the call. */
const volatile struct descriptor_use descriptor_uses[DESCRIPTOR_USE_COUNT] = {};

/* Between two ticks, files that agree in all of this have the same path. */
struct file_identity {
	struct file *file;
	struct kernel_path path;
	struct dentry *directory;
	__u64 name_hash;
};

struct file_call {
	struct file_identity walked; /* whose path @names holds */
	__u64 walked_tick;           /* or 0 if that may not be used again */
	__u64 start_ns;              /* tells which call this is */
	struct unnamed_call call;
	struct bpf_file file;
	char names[BPF_FILE_NAMES_BYTES];
};

/* The latest call of each thread that has used a descriptor. */
struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct file_call);
} file_calls SEC(".maps");

struct path_walk {
	struct file_call *call;
	struct kernel_path at;
	struct kernel_path root;
	struct dentry *mount_root;
};

static __always_inline const volatile struct descriptor_use *descriptor_use_of(__u64 number)
{
	opaque(number);
	if (number >= DESCRIPTOR_USE_COUNT)
		return NULL;

	const volatile struct descriptor_use *use = &descriptor_uses[number];

	return use->place ? use : NULL;
}

/* False if there is no room. */
static __always_inline bool add_name(struct file_call *call, struct dentry *dentry)
{
	const void *name = BPF_CORE_READ(dentry, d_name.name);
	__u64 size = call->file.size;

	opaque(size);
	if (size > sizeof(call->names) - MAX_NAME_BYTES)
		return false;

	long added = bpf_probe_read_kernel_str(call->names + size, MAX_NAME_BYTES, name);

	if (added <= 0)
		return false;
	call->file.size = size + added;
	return true;
}

/* False at the top of all mounts. */
static __always_inline bool leave_mount(struct path_walk *walk)
{
	long offset = bpf_core_field_offset(((struct mount *)0)->mnt);
	struct mount *mount = (void *)walk->at.mnt - offset;
	struct mount *parent = BPF_CORE_READ(mount, mnt_parent);

	walk->at.dentry = BPF_CORE_READ(mount, mnt_mountpoint);
	walk->at.mnt = (void *)parent + offset;
	walk->mount_root = BPF_CORE_READ(parent, mnt.mnt_root);
	return parent != mount;
}

/* One step towards the thread's root directory. Returns 1 at the end. */
static long climb_path(__u64 index, struct path_walk *walk)
{
	struct dentry *dentry = walk->at.dentry;
	bool at_root = dentry == walk->root.dentry && walk->at.mnt == walk->root.mnt;

	if (at_root || dentry == walk->mount_root) {
		if (!at_root && leave_mount(walk))
			return 0;
		walk->call->file.form = BPF_FILE_PATH;
		return 1;
	}
	walk->at.dentry = BPF_CORE_READ(dentry, d_parent);
	if (walk->at.dentry != dentry)
		return add_name(walk->call, dentry) ? 0 : 1;
	if (!index) {
		walk->call->file.form = BPF_FILE_PATHLESS;
		walk->call->file.magic = BPF_CORE_READ(dentry, d_sb, s_magic);
		add_name(walk->call, dentry);
	}
	return 1;
}

/* Global, so that it is verified only once. It begins at @call->walked. */
__noinline int walk_path(struct file_call *call, __u64 root_mount, __u64 root_dentry)
{
	if (!call)
		return 0;

	struct vfsmount *mount = call->walked.path.mnt;
	struct path_walk walk = {
		.call = call,
		.at = call->walked.path,
		.root = { (void *)root_mount, (void *)root_dentry },
		.mount_root = BPF_CORE_READ(mount, mnt_root),
	};

	call->file.size = 0;
	call->file.form = BPF_FILE_PATH_END;
	bpf_loop(MAX_PATH_STEPS, climb_path, &walk, 0);
	return 0;
}

static __always_inline struct file *file_of(struct task_struct *task, __u32 descriptor)
{
	struct fdtable *table = BPF_CORE_READ(task, files, fdt);
	struct file *file = NULL;

	if (descriptor < BPF_CORE_READ(table, max_fds))
		bpf_probe_read_kernel(&file, sizeof(void *), BPF_CORE_READ(table, fd) + descriptor);
	return file;
}

/* Notes in @call which file this is. True if its path is the one that was found last. */
static __always_inline bool identify_file(struct file_call *call, struct file *file)
{
	struct file_identity *walked = &call->walked, last = *walked;

	bpf_core_read(&walked->path, sizeof(walked->path), &file->f_path);

	struct dentry *dentry = walked->path.dentry;

	walked->file = file;
	bpf_core_read(&walked->directory, sizeof(void *), &dentry->d_parent);
	bpf_core_read(&walked->name_hash, sizeof(walked->name_hash), &dentry->d_name.hash_len);
	return last.file == file && last.path.dentry == dentry &&
	       last.path.mnt == walked->path.mnt && last.directory == walked->directory &&
	       last.name_hash == walked->name_hash;
}

/* A function of its own, so that it takes none of the stack that writing a record needs. */
static __noinline void describe_descriptor(struct task_struct *task, __u32 descriptor,
					   struct file_call *call)
{
	struct file *file = file_of(task, descriptor);
	__u64 tick = bpf_jiffies64();

	if (!file)
		return;
	/* A directory further up may be renamed, so a path is used only until the kernel's next
	 * tick. */
	if (identify_file(call, file) && call->walked_tick == tick) {
		call->file.form = BPF_FILE_PATH;
		return;
	}
	walk_path(call, (__u64)BPF_CORE_READ(task, fs, root.mnt),
		  (__u64)BPF_CORE_READ(task, fs, root.dentry));

	/* If another thread has closed the file meanwhile, its memory may now be a stranger's. */
	if (file_of(task, descriptor) != file ||
	    BPF_CORE_READ(file, f_path.dentry) != call->walked.path.dentry)
		call->file.form = BPF_FILE_UNKNOWN;
	call->walked_tick = call->file.form == BPF_FILE_PATH ? tick : 0;
}

static __always_inline bool takes_descriptor(struct task_struct *task,
					     const volatile struct descriptor_use *use)
{
	return use->place != DESCRIPTOR_IN_RESULT &&
	       (!use->flags_place ||
		(saved_argument(task, use->flags_place) & use->flags_mask) == use->flags);
}

/* For a task that is entering the call, or is blocked in it. The caller sets the start. */
static __always_inline struct file_call *file_call_begin(struct task_struct *task, __s64 number)
{
	const volatile struct descriptor_use *use = descriptor_use_of(number);

	/* A 32-bit program numbers its calls in another way. */
	if (!use || is_32_bit(user_registers(task)))
		return NULL;

	struct file_call *call =
		bpf_task_storage_get(&file_calls, task, 0, BPF_LOCAL_STORAGE_GET_F_CREATE);

	if (!call)
		return NULL;
	call->file.form = BPF_FILE_UNKNOWN;
	call->file.moves_bytes = use->moves_bytes;
	if (takes_descriptor(task, use))
		describe_descriptor(task, saved_argument(task, use->place), call);
	return call;
}

/* What file_call_begin() found for the member's present call, or NULL. */
static __always_inline struct file_call *file_call_of(struct task_struct *task,
						      const struct member *member)
{
	if (!descriptor_use_of(member->syscall_number))
		return NULL;

	struct file_call *call = bpf_task_storage_get(&file_calls, task, 0, 0);

	if (!call || call->start_ns != member->syscall_start_ns)
		return NULL;
	call->call = (struct unnamed_call){ member->syscall_number };
	return call;
}

static __always_inline void file_call_return(struct task_struct *task, struct file_call *call,
					     __s64 result)
{
	const volatile struct descriptor_use *use = descriptor_use_of(call->call.number);

	call->call.result = result;
	if (use && use->place == DESCRIPTOR_IN_RESULT && result >= 0)
		describe_descriptor(task, result, call);
}

/* Of its section, which begins at @call->call. */
static __always_inline __u32 file_call_bytes(const struct file_call *call)
{
	__u32 size = call->file.form == BPF_FILE_UNKNOWN ? 0 : call->file.size;

	return sizeof(call->call) + sizeof(call->file) +
	       (size < sizeof(call->names) ? size : sizeof(call->names));
}
