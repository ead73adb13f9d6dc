/*
 * libprofd: connect to profd, control sessions and decode their events.
 *
 * Functions return 0, or a negative errno, unless they say otherwise. An object may be used by one
 * thread at a time. docs/protocol.md gives the meaning of every request and event.
 */
#ifndef PROFD_H
#define PROFD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PROFD_PROTOCOL_VERSION 1
#define PROFD_SERVICE_SOCKET "/run/profd/profd.sock"

/*
 * Events.
 *
 * Each kind of id counts 1, 2, 3... from the last Epoch, and is defined before use; 0 means none.
 * Times are nanoseconds since the session began. Recordings hold the numbers in these enums, so
 * they never change. Later versions add types, and members at the end of a structure; they never
 * change the size of struct profd_event, or of a structure that is embedded or comes in arrays.
 */

enum profd_event_type {
	PROFD_EVENT_FEATURES = 1,
	PROFD_EVENT_ATTRIBUTES,
	PROFD_EVENT_STRING,
	PROFD_EVENT_MAPPING,
	PROFD_EVENT_SYMBOL,
	PROFD_EVENT_LOCATION,
	PROFD_EVENT_STACK,
	PROFD_EVENT_THREAD_START,
	PROFD_EVENT_THREAD_END,
	PROFD_EVENT_COMMAND,
	PROFD_EVENT_SAMPLE,
	PROFD_EVENT_TRACEPOINT_FORMAT,
	PROFD_EVENT_TRACEPOINT,
	PROFD_EVENT_CONTEXT_SWITCH,
	PROFD_EVENT_COUNTER,
	PROFD_EVENT_LOST,
	PROFD_EVENT_ERROR,
	PROFD_EVENT_PROGRESS,
	PROFD_EVENT_EPOCH,
	PROFD_EVENT_END,
	PROFD_EVENT_PROCESS,
	PROFD_EVENT_PAUSE,
	PROFD_EVENT_RESUME,
	PROFD_EVENT_FREE,
	PROFD_EVENT_CAUSE,
};

/* The first event of a stream. */
struct profd_features {
	const char *version; /* of profd */
	const char *host;
	const char *kernel;
	const char *arch;    /* "x86_64" or "aarch64"; an import may have another */
	const char *capture; /* "bpf", "perf" or "import" */
	const char *target;  /* for people: "redis-server (1234)" */
	uint32_t cpu_count;
	uint64_t start_monotonic_ns;
	uint64_t start_realtime_ns;
};

/* What a sample measures. The unit and flags of its attributes say how to treat it. */
enum profd_attribute_kind {
	PROFD_ATTRIBUTE_CLOCK,      /* "cpu-clock": nanoseconds on a CPU */
	PROFD_ATTRIBUTE_COUNTER,    /* occurrences of the event */
	PROFD_ATTRIBUTE_TRACEPOINT, /* hits; they arrive as TracePoint events */
	/* These weigh nanoseconds, and end at the sample's time. */
	PROFD_ATTRIBUTE_OFF_CPU,  /* "off-cpu": blocked */
	PROFD_ATTRIBUTE_RUNNABLE, /* "runnable": waiting for a CPU */
	PROFD_ATTRIBUTE_SYSCALL,  /* "syscalls" */
	PROFD_ATTRIBUTE_HARDIRQ,  /* "hardirqs" */
	PROFD_ATTRIBUTE_SOFTIRQ,  /* "softirqs" */
	PROFD_ATTRIBUTE_CALL,     /* "calls" of probed functions; or a count of a marker's hits */
};

/* The unit of a sample's weight. */
enum profd_unit {
	PROFD_UNIT_COUNT,
	PROFD_UNIT_NANOSECONDS,
	PROFD_UNIT_BYTES,
};

enum profd_attribute_flags {
	/* A timer or a counter takes the sample, at whichever instruction is running. */
	PROFD_FLAG_PERIODIC = 1 << 0,
	/* The weights add up to an estimate of the time spent on a CPU. */
	PROFD_FLAG_CPU_TIME = 1 << 1,
	/* The weight is the measured length of something that ended at the sample's time. */
	PROFD_FLAG_DURATION = 1 << 2,
	/* The thread was off its CPU. A long wait comes as several samples that adjoin. */
	PROFD_FLAG_WAIT = 1 << 3,
	/* The thread waited for something other than a CPU. */
	PROFD_FLAG_BLOCKED = 1 << 4,
	/* The sample's @label names the call or the handler. */
	PROFD_FLAG_LABEL = 1 << 5,
	/* The sample's @result is what the call returned; -4095 to -1 are errors. */
	PROFD_FLAG_RESULT = 1 << 6,
	/* The time was spent in an interrupt's handler, on top of the sample's stack. */
	PROFD_FLAG_INTERRUPT = 1 << 7,
	/* The weight is memory that is held until a Free names the sample's @result as its block.
	 */
	PROFD_FLAG_RETAINED = 1 << 8,
};

/* Sent again with the same id when the rate changes. The name identifies it across epochs. */
struct profd_attributes {
	uint32_t id;
	enum profd_attribute_kind kind;
	const char *name;
	uint32_t perf_type;
	uint64_t perf_config;
	uint64_t period; /* at most one of these two is set */
	uint64_t frequency_hz;
	bool exclude_user;
	bool exclude_kernel;
	enum profd_unit unit;
	uint32_t flags; /* of enum profd_attribute_flags */
};

/* Any bytes but NUL, which follows them. Not always UTF-8. */
struct profd_string {
	uint32_t id;
	uint32_t size;
	const char *text;
};

enum profd_mapping_kind {
	PROFD_MAPPING_UNKNOWN, /* an address in no known mapping */
	PROFD_MAPPING_FILE,
	PROFD_MAPPING_VDSO,
	PROFD_MAPPING_KERNEL, /* the kernel, a module or a BPF program */
	PROFD_MAPPING_JIT,    /* anonymous code of one process; offsets are addresses */
	PROFD_MAPPING_INTERPRETER,
};

/*
 * One executable segment of one file, shared by every process that maps it. The byte at file offset
 * N has the link-time address N - @offset + @address.
 */
struct profd_mapping {
	uint32_t id;
	enum profd_mapping_kind kind;
	uint32_t path;     /* string */
	uint32_t build_id; /* string, in hex */
	uint64_t offset;
	uint64_t address;
	uint64_t size;
};

struct profd_symbol {
	uint32_t id;
	uint32_t mapping;
	uint32_t name;         /* string: demangled and qualified, without parameters */
	uint32_t linkage_name; /* string; 0 if it equals the name */
	uint32_t file;         /* string: where it is declared, if known */
	uint32_t line;
	uint64_t offset; /* of its first byte in the file; 0 with @size for an inlined function */
	uint64_t size;
	bool unnamed; /* a function known only by its extent, named "binary+0xSTART" */
	/* String, or 0 if unknown: where to look first for sources whose paths are relative. */
	uint32_t directory;
};

struct profd_source_line {
	uint32_t symbol;
	uint32_t file; /* string */
	uint32_t line;
	uint32_t column;
};

#define PROFD_MAX_LINES 256

/*
 * An instruction. In a caller's frame @offset lies inside the call instruction.
 *
 * Until it is @final, a location may be sent again with the same id, to add its name or lines.
 * @lines is empty, or runs from the innermost inlined function out to the one that holds the code.
 */
struct profd_location {
	uint32_t id;
	uint32_t mapping;
	uint64_t offset;
	uint32_t symbol; /* 0 if the address lies in no known function */
	bool final;
	uint32_t line_count;
	const struct profd_source_line *lines;
};

enum profd_stack_end {
	PROFD_STACK_ROOT,        /* whole: it reaches the thread's entry */
	PROFD_STACK_NO_RULE,     /* nothing says how to leave the outermost frame */
	PROFD_STACK_UNREADABLE,  /* it goes on in memory that was not captured */
	PROFD_STACK_TOO_DEEP,    /* more than PROFD_MAX_FRAMES */
	PROFD_STACK_BAD_FRAME,   /* a return address led outside any code, or in a circle */
	PROFD_STACK_UNSUPPORTED, /* a 32-bit process */
	PROFD_STACK_PARTIAL,     /* taken from a blocked thread without all its registers */
	PROFD_STACK_NOT_CAPTURED,
};

#define PROFD_MAX_FRAMES 4096
/* Set in a frame that was found without a rule, through a frame pointer. */
#define PROFD_FRAME_GUESSED 0x80000000U
#define PROFD_FRAME_LOCATION(frame) ((frame) & ~PROFD_FRAME_GUESSED)

/* Physical frames, innermost first, kernel before user. There may be none. */
struct profd_stack {
	uint32_t id;
	enum profd_stack_end end;
	uint32_t frame_count;
	const uint32_t *frames;
};

/* All but the last say what ended a wait. */
enum profd_cause_kind {
	PROFD_CAUSE_HIDDEN,    /* a thread of which nothing may be told */
	PROFD_CAUSE_THREAD,    /* one of the session; only this kind has a stack */
	PROFD_CAUSE_EXIT,      /* one of the session, by ending itself or its process */
	PROFD_CAUSE_OUTSIDER,  /* a thread outside the session */
	PROFD_CAUSE_KERNEL,    /* one of the kernel's own threads */
	PROFD_CAUSE_TIMER,     /* a sleep or a timeout ran out */
	PROFD_CAUSE_INTERRUPT, /* its name is that of the handler: "nvme0q1", "NET_RX" */
	PROFD_CAUSE_FILE,      /* its name is a path, or a kind of descriptor: "[pipe]" */
};

/* What ended a wait, or the file that a system call used. What is not known is 0. */
struct profd_cause {
	uint32_t id;
	enum profd_cause_kind kind;
	uint32_t name; /* string */
	uint32_t pid;
	uint32_t tid;
	uint32_t stack;
	bool moves_bytes; /* a sample's result, if above 0, is the bytes that its call moved */
};

/* ThreadStart, ThreadEnd and Command. A Command follows each ThreadStart, rename and exec. */
struct profd_thread {
	uint64_t time_ns;
	uint32_t pid;
	uint32_t tid;
	uint32_t parent_pid; /* ThreadStart: the parent of the thread's process */
	bool existing;       /* ThreadStart: it began earlier; also restated after an Epoch */
	uint32_t name;       /* Command: string */
	bool exec;           /* Command */
};

/*
 * What a process runs, and where it belongs. It follows the Command of a new process or an exec,
 * perhaps after some samples, and replaces any earlier one unless it has @moved. What is not known
 * is "".
 */
struct profd_process {
	uint64_t time_ns;
	uint32_t pid;
	bool moved; /* to this cgroup, so the earlier one still holds for the earlier samples */
	const char *executable; /* the path, as the process sees it */
	const char *cgroup;     /* "/system.slice/redis.service" */
	const char *unit;       /* of systemd: "redis.service" */
	const char *container;  /* the id that its container runtime gave it */
};

struct profd_sample {
	uint64_t time_ns;
	uint32_t pid;
	uint32_t tid;
	uint32_t cpu;
	uint32_t attributes;
	uint32_t stack;
	uint64_t weight;
	/* This, @number and @result are of calls and interrupts. Retained memory has a result. */
	uint32_t label; /* string: "read", "NET_RX" */
	uint32_t cause; /* or 0. Of a wait that comes as several samples, only the last has one */
	int64_t number;
	int64_t result;
};

enum profd_field_type {
	PROFD_FIELD_SIGNED,
	PROFD_FIELD_UNSIGNED,
	PROFD_FIELD_STRING,
	PROFD_FIELD_BYTES,
};

struct profd_field {
	const char *name;
	enum profd_field_type type;
};

struct profd_tracepoint_format {
	uint32_t attributes;
	const char *system;
	const char *name;
	uint32_t field_count;
	const struct profd_field *fields;
};

struct profd_value {
	enum profd_field_type type;
	uint32_t size; /* of @data, for strings and bytes; no NUL need follow */
	union {
		int64_t as_signed;
		uint64_t as_unsigned;
		const void *data;
	};
};

struct profd_tracepoint {
	struct profd_sample sample;
	uint32_t value_count; /* one for each field of the format */
	const struct profd_value *values;
};

struct profd_context_switch {
	uint64_t time_ns;
	uint32_t pid;
	uint32_t tid;
	uint32_t cpu;
	bool out;
	bool preempted; /* it left the CPU still runnable */
};

/* The exact total so far. It was multiplexed if @running_ns is less than @enabled_ns. */
struct profd_counter {
	uint64_t time_ns;
	uint32_t attributes;
	uint64_t value;
	uint64_t enabled_ns;
	uint64_t running_ns;
};

enum profd_lost_cause {
	PROFD_LOST_RING_FULL,   /* samples: the worker fell behind the kernel */
	PROFD_LOST_SLOW_CLIENT, /* samples: this subscriber fell behind the worker */
	PROFD_LOST_SIDEBAND,    /* records of forks, exits and mappings, not samples */
	PROFD_LOST_THROTTLED,   /* times that the kernel held sampling back */
	PROFD_LOST_DAMAGED,     /* samples: records that could not be read */
	PROFD_LOST_RING_BUSY,   /* samples: they could not wait for other BPF work to end */
};

/* @count more were lost between @since_ns and @time_ns. */
struct profd_lost {
	uint64_t time_ns;
	uint64_t since_ns;
	enum profd_lost_cause cause;
	uint64_t count;
};

/* The codes of refused requests and of Error events. */
enum profd_error_code {
	PROFD_ERROR_PARSE = -32700,
	PROFD_ERROR_INVALID_REQUEST = -32600,
	PROFD_ERROR_UNKNOWN_METHOD = -32601,
	PROFD_ERROR_INVALID_PARAMS = -32602,
	PROFD_ERROR_INTERNAL = -32603,
	PROFD_ERROR_VERSION = 1,
	PROFD_ERROR_NO_SUCH_TARGET,
	PROFD_ERROR_NOT_PERMITTED,
	PROFD_ERROR_KERNEL_FORBIDS,
	PROFD_ERROR_BAD_RATE,
	PROFD_ERROR_ZERO_PERIOD,
	PROFD_ERROR_UNKNOWN_EVENT,
	PROFD_ERROR_TOO_MANY_COUNTERS,
	PROFD_ERROR_NO_PMU,
	PROFD_ERROR_COUNTERS_BUSY,
	PROFD_ERROR_UNSUPPORTED,
	PROFD_ERROR_NO_SUCH_SESSION,
	PROFD_ERROR_WRONG_STATE,
	PROFD_ERROR_LIMIT,
	PROFD_ERROR_WORKER_DIED,
	PROFD_ERROR_TIMED_OUT,
	/* Only in events that are not fatal. */
	PROFD_ERROR_CAPTURE_REDUCED = 100,
	PROFD_ERROR_BAD_FILE,
	PROFD_ERROR_RUNTIME_HINT,
	PROFD_ERROR_TRUNCATED,
};

struct profd_error {
	enum profd_error_code code;
	bool fatal; /* the session is over; otherwise this is a notice */
	const char *message;
};

/* Everything up to @time_ns has been sent. Offline work also gives @done out of @total. */
struct profd_progress {
	uint64_t time_ns;
	uint64_t done;
	uint64_t total;
	/* What End's would be now. It is 0 but in the events that come as it is measured. */
	uint64_t cpu_time_ns;
};

/* Pause and Resume. Nothing is sampled between the two. */
struct profd_pause {
	uint64_t time_ns;
};

/*
 * The memory of a sample with PROFD_FLAG_RETAINED is no longer held. Blocks count from 1 through
 * the whole session, so this may name one whose sample came before the stream began, or was lost.
 */
struct profd_free {
	uint64_t time_ns;
	uint64_t block;
};

/* Discards all ids. Attributes, formats, live threads and processes, and a pause are restated. */
struct profd_epoch {
	uint64_t time_ns;
	bool reset; /* the session was reset: discard its samples too */
};

enum profd_end_reason {
	PROFD_END_STOPPED,
	PROFD_END_DURATION,
	PROFD_END_TARGET_EXITED,
	PROFD_END_UNSUBSCRIBED,
	PROFD_END_SHUTDOWN,
	PROFD_END_FAILED,
	PROFD_END_OF_INPUT, /* an imported file, or a saved window */
};

/* The last event. Its totals cover what this subscriber was sent since the last reset. */
struct profd_end {
	uint64_t time_ns;
	enum profd_end_reason reason;
	uint64_t samples;
	uint64_t whole_stacks;
	uint64_t frames;
	uint64_t named_frames;
	uint64_t lost_samples;
	uint64_t cpu_time_ns;     /* that the targets used meanwhile; 0 if unknown */
	uint64_t sampled_time_ns; /* the weight of the clock samples */
};

/* An event borrows what it points to, until its producer is next called. */
struct profd_event {
	enum profd_event_type type;
	union {
		struct profd_features features;
		struct profd_attributes attributes;
		struct profd_string string;
		struct profd_mapping mapping;
		struct profd_symbol symbol;
		struct profd_location location;
		struct profd_stack stack;
		struct profd_cause cause;
		struct profd_thread thread;
		struct profd_sample sample;
		struct profd_tracepoint_format tracepoint_format;
		struct profd_tracepoint tracepoint;
		struct profd_context_switch context_switch;
		struct profd_counter counter;
		struct profd_lost lost;
		struct profd_error error;
		struct profd_progress progress;
		struct profd_epoch epoch;
		struct profd_end end;
		struct profd_process process;
		struct profd_pause pause;
		struct profd_free freed;
	};
};

/* The names that the json encoding uses: "Sample", "no-rule", "slow-client", "target-exited". */
const char *profd_event_type_name(enum profd_event_type type);
const char *profd_stack_end_name(enum profd_stack_end end);
const char *profd_lost_cause_name(enum profd_lost_cause cause);
const char *profd_end_reason_name(enum profd_end_reason reason);

/*
 * Decoding the compact encoding, from pieces of any size. The decoder checks every id, so that a
 * consumer may index arrays with them.
 */

struct profd_decoder;

int profd_decoder_create(struct profd_decoder **ret);
void profd_decoder_destroy(struct profd_decoder *decoder);
int profd_decoder_feed(struct profd_decoder *decoder, const void *data, size_t size);

/*
 * Returns 1 with an event, or 0 when it needs more bytes. It fails with -EBADMSG at damage, -EFBIG
 * past a limit of docs/encodings.md, and -EPROTONOSUPPORT at what only a later version can read.
 */
int profd_decoder_next(struct profd_decoder *decoder, const struct profd_event **ret);

/* Reading a recording. */

struct profd_recording;

/* Borrows @fd, which may be a pipe. -EMEDIUMTYPE if it holds no recording. */
int profd_recording_open(int fd, struct profd_recording **ret);
void profd_recording_close(struct profd_recording *recording);

/* As profd_decoder_next(), but 0 is the file's end. A whole file has an End. */
int profd_recording_next(struct profd_recording *recording, const struct profd_event **ret);

/* Talking to the daemon. */

struct profd_connection;

/* Connects to the socket at @path and agrees on the protocol's version. */
int profd_connect(const char *path, struct profd_connection **ret);

/* The same over a connected stream socket, which it takes over even if it fails. */
int profd_connect_fd(int fd, struct profd_connection **ret);
void profd_disconnect(struct profd_connection *connection);

/*
 * Sends a request and waits for the answer. @params is a JSON object or NULL. *@ret_result, if
 * asked for, is JSON that the caller frees. -EREMOTE means that the daemon refused: see
 * profd_refusal().
 */
int profd_call(struct profd_connection *connection, const char *method, const char *params,
	       char **ret_result);
const struct profd_error *profd_refusal(const struct profd_connection *connection);

/* After "start" or "subscribe": poll this for input, then read until -EAGAIN. */
int profd_connection_fd(const struct profd_connection *connection);

/* The stream's bytes, in any encoding. Returns their count, 0 at the end, or -EAGAIN. */
ptrdiff_t profd_read(struct profd_connection *connection, void *data, size_t capacity);

/* Or its events, if the encoding is compact. Returns 1, 0 at the end, or -EAGAIN. */
int profd_next_event(struct profd_connection *connection, const struct profd_event **ret);

#ifdef __cplusplus
}
#endif

#endif
