/*
 * The kernel's types, with only the fields that we read. libbpf finds their offsets at load time,
 * in what kernel_types.c gives it. A suffix after "___" marks another version's form.
 *
 * Follow a task's pointers with BPF_CORE_READ(), unless a helper needs the result. For a plain "->"
 * that yields a pointer to a structure, many verifiers search all of the kernel's types several
 * times, on each path that leads there.
 */
#pragma once

#include <linux/bpf.h>
#include <linux/types.h>
#include <stdbool.h>

/* These need the types above. */
#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#define PF_EXITING 0x00000004
#define PF_IO_WORKER 0x00000010
#define PF_FORKNOEXEC 0x00000040
#define PF_KTHREAD 0x00200000
#define TASK_RUNNING 0
#define TASK_STOPPED_OR_TRACED 0xc
#define TASK_DEAD 0x80
#define SIGNAL_GROUP_EXIT 0x4
#define DUMPABLE_MASK 3
#define DUMPABLE_BY_OWNER 1
#define FUSE_SUPER_MAGIC 0x65735546

struct kernel_id {
	__u32 val;
};

struct upid {
	int nr;
	void *ns;
};

struct kernel_path {
	struct vfsmount *mnt;
	struct dentry *dentry;
};

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct pid {
	unsigned int level;
	struct upid numbers[1];
};

struct user_namespace {
	struct user_namespace *parent;
	int level;
	struct kernel_id owner;
};

struct cred {
	struct kernel_id uid, gid, suid, sgid, euid, egid;
	struct {
		__u64 val;
	} cap_permitted;
	struct user_namespace *user_ns;
};

struct mm_struct {
	unsigned long start_stack;
	unsigned long flags;
};

struct mm_struct___bitmap {
	struct {
		unsigned long __mm_flags[1];
	} flags;
};

enum task_dumpable {
	TASK_DUMPABLE_OFF,
};

struct task_exec_state {
	enum task_dumpable dumpable;
};

struct super_block {
	unsigned long s_magic;
};

struct inode {
	struct super_block *i_sb;
};

struct dentry {
	struct dentry *d_parent;
	struct {
		__u64 hash_len;
		const unsigned char *name;
	} d_name;
	struct super_block *d_sb;
};

struct vfsmount {
	struct dentry *mnt_root;
};

struct mount {
	struct mount *mnt_parent;
	struct dentry *mnt_mountpoint;
	struct vfsmount mnt;
};

struct file {
	struct inode *f_inode;
	struct kernel_path f_path;
};

struct fdtable {
	unsigned int max_fds;
	struct file **fd;
};

struct files_struct {
	struct fdtable *fdt;
};

struct fs_struct {
	struct {
		struct vfsmount *mnt;
		struct dentry *dentry;
	} root;
};

struct signal_struct {
	unsigned int flags;
};

struct vm_area_struct {
	unsigned long vm_start;
	unsigned long vm_end;
	struct file *vm_file;
};

struct task_struct {
	unsigned int __state;
	unsigned int flags;
	void *stack;
	int wake_cpu;
	int exit_state;
	int pid;
	int tgid;
	struct mm_struct *mm;
	struct task_exec_state *exec_state;
	struct task_struct *real_parent;
	struct task_struct *group_leader;
	struct pid *thread_pid;
	void *cgroups;
	struct fs_struct *fs;
	struct files_struct *files;
	struct signal_struct *signal;
	const struct cred *real_cred;
	unsigned long sas_ss_sp;
	unsigned long sas_ss_size;
	__u64 self_exec_id;
	struct {
#ifdef __TARGET_ARCH_x86
		unsigned long fsbase;
#else
		struct {
			unsigned long tp_value;
		} uw;
#endif
	} thread;
};

struct hrtimer {
	__s64 _softexpires;
};

struct perf_event {
	int cpu;
	struct {
		struct hrtimer hrtimer;
		__u64 sample_period;
	} hw;
};

struct bpf_perf_event_data_kern {
	struct perf_event *event;
};

struct irqaction {
	const char *name;
};

#pragma clang attribute pop

/* The context of a task iterator, whose layout is fixed. */
struct task_iteration {
	struct {
		struct seq_file *seq;
	} * meta;
	struct task_struct *task;
};

/* The compiler must not fold a bound check into a form that the verifier cannot follow. */
#define opaque(variable) asm volatile("" : "+r"(variable))

/* Adding this makes the verifier forget a number, so that paths which differ only in it merge. */
volatile __u64 unknown_zero;

/* The verifier allows no arithmetic on some pointers, so this makes a plain number of one. */
static __always_inline __u64 address_of(const void *pointer)
{
	__u64 address;

	bpf_probe_read_kernel(&address, sizeof(address), &pointer);
	return address;
}
