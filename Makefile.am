ACLOCAL_AMFLAGS = -I m4
AM_CPPFLAGS = -include $(top_builddir)/config.h -I$(top_srcdir) -I$(top_builddir) \
	$(BPF_CFLAGS) $(CAPSTONE_CFLAGS) $(CURL_CFLAGS) $(DW_CFLAGS) $(ELF_CFLAGS) $(EVENT_CFLAGS) $(JANSSON_CFLAGS) \
	$(TRACEEVENT_CFLAGS)
AM_CFLAGS = -std=gnu11 -pthread -Wall -Wextra -Wshadow -Wformat=2 -Wmissing-prototypes \
	-Wno-unused-parameter -Wno-missing-field-initializers $(WERROR_CFLAGS) $(SANITIZER_CFLAGS)
AM_LDFLAGS = -Wl,--as-needed
ARFLAGS = cr

# Programs find their helpers relative to themselves, so the build tree has the installed shape.
helperdir = $(bindir)/../libexec/profd

bin_PROGRAMS =
helper_PROGRAMS =
check_PROGRAMS =
EXTRA_PROGRAMS =
lib_LTLIBRARIES =
noinst_LTLIBRARIES =
noinst_LIBRARIES =
man_MANS =
dist_doc_DATA = LICENSE CHANGELOG.md
BUILT_SOURCES =
CLEANFILES =
EXTRA_DIST = scripts
TESTS = $(check_PROGRAMS)

include common/Local.am
include proto/Local.am
include proto/publish/Local.am
include daemon/Local.am
include daemon/wire/Local.am
include daemon/symbols/Local.am
include daemon/lines/Local.am
include daemon/unwind/Local.am
include daemon/bpf/Local.am
include daemon/host/Local.am
include daemon/capture/Local.am
include daemon/records/Local.am
include daemon/target/Local.am
include daemon/code/Local.am
include daemon/probes/Local.am
include daemon/runtimes/Local.am
include daemon/tasks/Local.am
include daemon/pipeline/Local.am
include daemon/import/Local.am
include daemon/disassemble/Local.am
include daemon/places/Local.am
include daemon/worker/Local.am
include daemon/opener/Local.am
include daemon/broker/Local.am
include client/Local.am
include client/text/Local.am
include client/profile/Local.am
include client/query/Local.am
include client/recordings/Local.am
include client/session/Local.am
include client/preload/Local.am
include client/commands/Local.am
include client/agent/Local.am
include client/exports/Local.am
include client/exports/page/Local.am
include client/views/Local.am
include client/lsp/Local.am
include systemd/Local.am
include docs/Local.am
include tests/Local.am
