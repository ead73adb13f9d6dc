profd.conf(5)

# NAME

profd.conf - settings of the profd service

# DESCRIPTION

_/etc/profd.conf_ is optional. It holds *name = value* lines under *[section]*
headings; *#* or *;* begins a comment. Sizes take K, M, G or T, as powers of
1024. Durations take s, m or h.

*systemctl reload profd* applies a change to new sessions. A mistake is reported
with its line, and leaves the old settings in force. *profd --check-config*
tries a file out.

# [access]

A group is a name or a number. An empty value means nobody.

*trusted_group* (profd)
	Its members may see kernel frames, tracepoints and interrupts in their own
	processes. That reveals kernel addresses.

*admin_group* (none)
	Its members may profile every process and the whole system. That amounts
	to reading any process's memory.

# [limits]

These apply to each user, over all their sessions. Root is held only to
*request_size*. A refusal names the limit.

*connections* (64)
	Open connections, streams included.

*sessions* (16)
	Sessions, until their last process has exited.

*descriptors* (65536)
	Descriptors that profd holds for the user's sessions. A session takes one
	for each thread, CPU and event that it finds at the start.

*locked_memory* (1G)
	Memory in the kernel's sample rings.

*sampling_rate* (20000)
	The sum, in Hz, of the frequencies of all clocks and counters. Events with
	a fixed period are left to the kernel's throttling.

*worker_memory* (4G)
	The memory of each session's worker, with the history that it keeps.

*request_size* (64K)
	The length of one request.

# [recorder]

profd keeps a flight recorder on each unit named here, for root to read with
*profctl session save*. To have them from boot, run *systemctl enable
profd.service*.

*units* (none)
	Up to 32 system units, separated by spaces or commas. It may be given
	more than once. Recording begins within two seconds of a unit's start. The
	session of the unit's previous run is kept as well.

*keep* (10m)
	How much history each keeps.

*frequency* (99)
	The sampling rate in Hz.

# EXAMPLE

```
[access]
admin_group = adm

[recorder]
units = nginx.service postgresql@15-main.service
keep = 30m
```

# SEE ALSO

*profd*(8), *profctl*(1)
