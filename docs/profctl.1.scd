profctl(1)

# NAME

profctl - profile running programs, and read the recordings

# SYNOPSIS

*profctl* _COMMAND_ [_OPTION_...]

# DESCRIPTION

*profctl* asks *profd*(8) for whole, named stacks of running programs, keeps them
as recordings, and turns those into tables, pages and other tools' formats. Data
goes to standard output and messages to standard error. *profctl help*
_COMMAND_, or *--help*, lists the options of a command.

A _TIME_ is a number and a unit, as in 500ms, 1.5s, 5m, 1h, 7d or 1m30s. A command
that reads a recording and is given no _FILE_ reads the newest one in the state
directory (see *ENVIRONMENT*). The _FILE_ *-* is standard input, and a
directory is a history that *agent* wrote.

# CAPTURING

*profctl attach* _PID_[,_PID_...]|_NAME_
	Profile processes with their threads and their present and future
	descendants, until you press Ctrl-C or the named processes exit. If a _NAME_
	fits several processes, all must descend from one of them.

*profctl run* [--] _COMMAND_ [_ARGUMENT_...]
	Profile a command from its first instruction, and pass on its standard
	streams, signals and exit status.

*profctl system* [*--cgroup* _PATH_ | *--unit* _NAME_] [*--cpu* _LIST_]
	Profile every process, or those of a control group, of a systemd unit or on
	some CPUs.

Without *-o* or *--format*, the recording is kept in the state directory, *attach*
and *system* show the live view on a terminal, and the top functions are printed
at the end (by *run*, on standard error). Every capture ends with a summary of
its samples and losses.

*-F*, *--frequency* _HZ_
	The rate of the clock, such as 99 or 4k. It is 999 by default.

*-e*, *--event* _EVENT_[/period=_N_/ | /freq=_N_/]
	Also sample a tracepoint, or one of up to four counters.

*--no-clock*
	Sample only the other events.

*--off-cpu*, *--syscalls*, *--irqs*
	Also record each wait and what ended it, each system call and its file, or
	each interrupt.

*--memory*, *--memory-interval* _size_
	Also record who allocates memory and who does not free it, as the events
	_allocated_ and _retained_. The second form takes a sample for every _size_
	bytes on average, such as 512K. By default that adapts to each call site.

*--probe* [_BINARY_:]_FUNCTION_
	Also record each call of that function, with its duration, as the event
	*calls*. Write the name as a report shows it; \* and ? are wildcards. It may
	be repeated. It needs root, or the service and the group *profd*.

*--usdt* [_BINARY_:]_PROVIDER_:_NAME_[.._NAME_]
	Likewise, each hit of a USDT marker, or the time from one marker to another.

*--probe-budget* _PERCENT_
	Remove the costliest probes when together they take more than this share of
	the target's time. The default is 10%, and 100% keeps them all.

*--user-only*, *--kernel-only*
	Leave out the kernel, or user space.

*--capture* bpf|perf
	Insist on BPF, or on plain perf events. By default, BPF is used where it
	can be.

*-d*, *--duration* _TIME_
	Stop after this long.

*-o*, *--output* _FILE_
	Write to _FILE_, or for *-* to standard output. The file stays as it was if
	the session is refused. Without *--format*, a name such as _x.html_, _x.svg_ or
	_x.pb.gz_ gets that export, and the recording is kept in the state directory.

*--format* json|compact|qperfstream
	Stream that encoding instead of a recording, by default to standard output.
	The command of *run* then writes to standard error.

*--keep* _TIME_
	Keep this much history in the daemon, for *session save*. With *--detach*
	it outlasts the targets, until *session stop*.

*--detach*
	Leave the session running in the daemon, and print its id. *run* does not
	take this option.

## As in perf

*profctl record* [--] _COMMAND_... | *-p* _PIDS_|_NAME_ | *-a*
	Do what *run*, *attach* (*--pid*) or *system* (*--all-cpus*) does. After
	*-p* or *-a*, the command *sleep* _TIME_ sets the duration, and any other is
	refused. *-C* is *--cpu*, and *-G* is *--cgroup*.

*-c*, *--count* _N_
	Give the period _N_ to each *-e* that has no rate of its own. Without *-e*,
	this is the period of the clock, in nanoseconds.

*-g*, *--call-graph* _MODE_
	These change nothing, because every sample has its whole stack.

*profctl script* [_FILE_]
	Print every sample, as *export --format text* does.

*-i*, *--input* _FILE_, *-e* _EVENT_, *--stdio*, *--no-children*
	A command that reads a recording takes these. *-i* names the recording,
	*-e* is *--event*, and the last two change nothing.

## Stacks now

*profctl dump* _PID_[,_PID_...]|_NAME_
	Print the stack of every thread of those processes and their descendants,
	running or blocked, and list alike threads together. The target is neither
	stopped nor signalled. It takes *--json*. *--duration* says how long to wait
	for the next stack before giving up on the remaining threads; 500ms by default.

## Counting

*profctl stat* [--] _COMMAND_... | *-p* _PIDS_|_NAME_ | *-a*
	Count events exactly, in a command, in running processes (*--pid*) or on
	the whole machine (*--system*, which *--cgroup*, *--unit* and *--cpu*
	narrow). It takes *-e*, *-d*, *-o*, *--user-only* and *--kernel-only* as
	above. With a command, the table goes to standard error.

*-I*, *--interval* _TIME_
	Also print what each such interval adds.

*--json*
	Print one JSON object a line.

## Sessions

*profctl session* _ACTION_ [_ID_]
	Work on the sessions of a running daemon. *list*, *mappings* and *errors*
	take *--json*; *save* and *watch* take *-o* and *--format*.

[[ *list*
:[ show the sessions and their ids
|  *pause*, *resume*
:  stop and restart sampling
|  *rate* _ID_ _HZ_
:  change the clock's rate
|  *drain*
:  deliver all that was sampled so far
|  *reset*
:  discard the samples of a paused session
|  *mappings*
:  show the code that is loaded now
|  *errors*
:  show losses by cause
|  *stop*
:  end the session
|  *save* [*--last* _TIME_]
:  fetch the kept history, or its last _TIME_
|  *watch*
:  follow the session, and leave it running

## Always on

*profctl agent* [_PID_|_NAME_ | *--unit* _NAME_ | *--cgroup* _PATH_]
	Record the whole machine, or one target until it exits, into a history: a
	directory of recordings. It connects again if the daemon restarts. It takes
	*-F*, which is 19 by default, *-e* and *--off-cpu*. The unit
	_profd-agent.service_ runs it for the whole machine, once you enable that.

	*--history* _DIR_
		Write there. The default is _history_ in the state directory.

	*--keep* _TIME_, *--max-size* _SIZE_
		Remove the oldest files beyond this age or size; 7d and 2G by default.

	*--push* pyroscope=_URL_|otlp=_URL_
		Also send the history to that server as it grows: as pprof to Pyroscope,
		or as OpenTelemetry's profiles over HTTP. What the server cannot take for
		the moment is sent later.

	*--label* _KEY_=_VALUE_
		Add this label to every profile that is sent.

	*--headers-file* _FILE_
		Send each line of _FILE_ as a header. The default is systemd's credential
		_headers_, if there is one.

	*--ca-file* _FILE_
		Verify the server by these certificates instead of the system's.

	*--push-interval* _TIME_
		The time that one profile covers; 15s by default.

## Choosing the daemon

*--socket* _PATH_
	Use the daemon that listens on _PATH_. The default is the one that
	*PROFD_SOCKET* names, and otherwise the service. If there is no service,
	*profctl* starts a private daemon with your own privileges.

*--host* [_USER_@]_HOST_
	Use the daemon on another machine, through *ssh*(1). Pids, names and
	*--socket* are then that machine's. It cannot run a _COMMAND_ there.

# READING A RECORDING

*profctl report* [_FILE_]
	Print where the time went.

	*--by* _GROUP_,...
		Group the samples. These groups nest in any order: process, thread,
		command, program, unit, container, cpu, time, call, waker, path, caller,
		binary, function, file, line and address. Write time:100ms to choose the
		step of time.

	*--sort* self|total|max
		Sort the rows by their own cost, by their cost together with what they
		call, or by their longest wait or call.

	*--threshold* _PERCENT_
		Fold the rows under this share into one, unless they have an outlier.

	*--idle*
		Give each thread that was blocked throughout a row of its own. By default
		they share one.

	*--slowest* _N_
		List the longest single waits or calls, with their stacks.

	*--top-down*, *--bottom-up*, *--callers* _FUNCTION_, *--callees* _FUNCTION_
		Print a call tree, of at most *--depth* _N_ levels.

	*--json*
		Print the report as one JSON object.

*profctl top* [_FILE_]
	Browse a recording in the live view. *?* lists the keys. Given a _PID_ in place of
	the _FILE_, it is *attach*.

*profctl annotate* [_FILE_] _FUNCTION_
	Show a function's source with the weight of each line.

	*--asm*
		Show its instructions with their weights, among their source lines.
		The binary may be stripped, but must have the recorded build id.

	*--code-from* _FILE_
		With *--asm*: a copy of the binary, if it has moved.

	*--source-map* _OLD_=_NEW_
		Sources that were built under _OLD_ are now under _NEW_.

	*--context* _N_
		Show this many lines around each line that has samples. The default is 4.

*profctl diff* _BEFORE_ [_AFTER_]
	Compare the cost of two recordings, as a whole and by function, and tell real
	change from noise. It takes *--sort*, *--threshold*, *--json* and *-o*.

	*--before* _FROM_.._TO_, *--after* _FROM_.._TO_
		Compare two periods, of one history unless two are named. A period
		without an end is as long as the other.

	*--by* call|waker|path
		Compare calls, the wakers of waits, or the files of system calls, in place of
		functions.

	*--compare* total|rate|share
		Compare all the weight, the weight per second, or shares. The default is
		total if both recordings ran a command to its end, and otherwise rate.

	*--fail-above* _PERCENT_
		Exit with 1 if a function, or the whole, grew by more than both its
		noise and this part of the earlier whole.

	*--format* text|json|html
		html is a page with a differential flame graph. An output file whose name
		ends in _.html_ or _.json_ gets that format.

*profctl export* [_FILE_] *--format* _FORMAT_ [*-o* _FILE_]
	Convert a recording to html, svg, folded, pprof, otlp, firefox, text, qperfstream,
	qperfstream-creator, qperfstream-hotspot-1.6, json or compact. If you select
	samples, the file holds only those and their names.
	*--by* waker|path adds that to each stack, as its outermost frame.

## Selecting samples

All the commands above take these options. A _PATTERN_ is a whole name or number,
and may hold the wildcards \* and ?. If you repeat an option, a sample may match
any of its patterns. Write *--exclude-thread* and so on to leave samples out.

*--event* _NAME_
	Samples of this event, such as cpu-clock, off-cpu, syscalls, a counter or a
	tracepoint.

*--from* _TIME_, *--to* _TIME_
	Samples in this range of time, counted from the start of the recording. Either
	may also be a time such as 03:00, 'yesterday 3pm', '2027-01-05 03:00 UTC' or
	'10m ago', and the end may be a length such as +5m. A time of day alone is the
	last such time.

*--history*
	Read the history of _profd-agent.service_, in _/var/lib/profd/history_.

*--min-duration* _TIME_
	Only waits and calls that lasted at least this long.

*--function* _PATTERN_
	Samples with this function anywhere on the stack.

*--leaf*, *--binary*, *--file*, *--line*, *--address* _PATTERN_
	Samples taken in this function or code itself.

*--process*, *--thread*, *--cpu*, *--call*, *--caller* _PATTERN_
	Samples of this process, thread, CPU, system call or interrupt, or with this
	innermost function of the program's own.

*--waker*, *--path* _PATTERN_
	Waits that this ended, or system calls on this file.

*--program*, *--unit*, *--container* _PATTERN_
	Samples of the processes that run this program, or that are in this systemd
	unit or container.

*--hide* kernel|native|_BINARY_
	Drop these frames, and charge their weight to the caller.

# MAKING A RECORDING FROM FILES

*profctl symbolize* [_FILE_] [*--debug-dir* _DIR_]... [*-o* _FILE_]
	Add names, lines and inlined calls, from debug files that match its
	binaries by build id. Without *-o* the recording itself is updated.

*profctl import* [_PERF.DATA_] [*-o* _FILE_]
	Make a recording from a file of *perf-record*(1). Binaries are found under
	*--sysroot* _DIR_, in each *--debug-dir* _DIR_, and in perf's build-id
	cache, *--buildid-dir* _DIR_. *--kallsyms* _FILE_ names kernel frames.

# OTHER COMMANDS

*profctl list* [_KIND_|_PATTERN_] [*--json*]
	Show the events that this machine offers the caller, and why the rest are
	unavailable.

*profctl doctor* [*--json*]
	Say what works here for this user, and how to mend the rest.

*profctl lsp*
	Serve the cost of each line to an editor, as a language server. It
	follows processes (*--attach*) or a session (*--session*), or reads a
	recording (*--open*). *--window* says how much of the recent past counts.
	It also takes *--source-map*, *--socket* and *--host*.

*profctl relay*
	Speak the daemon's protocol on standard input and output. *--host* runs
	this on the other machine.

# ENVIRONMENT

*PROFD_SOCKET*
	The default of *--socket*.

*XDG_STATE_HOME*
	The state directory is _profd/_ in here, by default
	_~/.local/state/profd/_. Old recordings are removed from it, as
	_capture.md_ in the documentation of profd describes.

*DEBUGINFOD_URLS*
	Servers from which *symbolize* fetches debug files.

*https_proxy*, *http_proxy*, *no_proxy*
	The proxy for *agent --push*, as *curl*(1) takes them.

*NO_COLOR*
	Turns colours off.

# EXIT STATUS

The status is 0 on success, 2 for bad usage, and 1 for any other failure.

Given a _COMMAND_, *run* and *stat* exit with its status. They exit with 127 if it
is not found, and with 126 if it cannot be run.

*diff* exits with 1 for a regression, and with 2 for any trouble.

# EXAMPLES

See what a server is doing, and then why it waits:

```
profctl attach redis-server
profctl attach redis-server -d 10s --off-cpu -o waits.profd
profctl report waits.profd --event off-cpu
```

Keep a flight recorder, and fetch its last minute after an incident:

```
id=$(profctl attach postgres -F 99 --detach --keep 10m)
profctl session save "$id" --last 60s -o incident.profd
profctl export incident.profd -o incident.html
```

# SEE ALSO

*profd*(8), *profd.conf*(5)
