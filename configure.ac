AC_PREREQ([2.69])
AC_INIT([profd], [0.1.0])
AC_CONFIG_SRCDIR([proto/profd.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([1.16 foreign subdir-objects tar-ustar dist-xz no-dist-gzip -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
AC_USE_SYSTEM_EXTENSIONS
: ${AR_FLAGS=cr}
AM_PROG_AR
LT_INIT([disable-static])
PKG_PROG_PKG_CONFIG
PKG_INSTALLDIR

dnl AC_PATH_PROG alone would ignore a choice that is not an absolute path.
AC_DEFUN([PROFD_NEED_PROGRAM],
	[AC_ARG_VAR([$1], [the $2 command])
	 AS_IF([test -z "$$1"], [AC_PATH_PROG([$1], [$2], [], [$PATH:/usr/sbin])])
	 AS_IF([test -z "$$1"], [AC_MSG_ERROR([$2 is missing; scripts/demo installs what the build needs])])])
PROFD_NEED_PROGRAM([CLANG], [clang])
PROFD_NEED_PROGRAM([BPFTOOL], [bpftool])
PROFD_NEED_PROGRAM([PROTOC_C], [protoc-c])
PROFD_NEED_PROGRAM([SCDOC], [scdoc])

dnl PROFD_NEED_SUCCESS(WHAT, COMMAND, COMPLAINT)
AC_DEFUN([PROFD_NEED_SUCCESS],
	[AC_MSG_CHECKING([$1])
	 AS_IF([{ $2; } >&AS_MESSAGE_LOG_FD 2>&1], [AC_MSG_RESULT([yes])],
		[AC_MSG_RESULT([no]); AC_MSG_ERROR([$3])])])
PROFD_NEED_SUCCESS([whether clang is 14 or later, and compiles BPF],
	[echo '_Static_assert(__clang_major__ >= 14, "");' |
		$CLANG -target bpf -mcpu=v3 -x c -c - -o conftest.o],
	[clang 14 or later is needed, with its BPF target; give another as CLANG=COMMAND])
PROFD_NEED_SUCCESS([whether bpftool links BPF objects],
	[$BPFTOOL gen help 2>&1 | grep 'gen object'],
	[bpftool 5.13 or later is needed; give another as BPFTOOL=COMMAND])
AC_CHECK_HEADER([sys/pidfd.h], [], [AC_MSG_ERROR([glibc 2.36 or later is needed])])
AC_CHECK_TYPE([struct bpf_dynptr], [], [AC_MSG_ERROR([the headers of Linux 5.19 or later are needed])],
	[#include <linux/bpf.h>])

PKG_CHECK_MODULES([BPF], [libbpf >= 1.1])
PKG_CHECK_MODULES([CAPSTONE], [capstone >= 4])
PKG_CHECK_MODULES([CMOCKA], [cmocka])
PKG_CHECK_MODULES([CURL], [libcurl >= 7.66])
PKG_CHECK_MODULES([DEBUGINFOD], [libdebuginfod >= 0.188])
PKG_CHECK_MODULES([DEFLATE], [libisal >= 2.30])
PKG_CHECK_MODULES([ELF], [libelf >= 0.188])
# The programs use only its header of constants. A test compares with the library.
PKG_CHECK_MODULES([DW], [libdw >= 0.188])
PKG_CHECK_MODULES([EVENT], [libevent_core >= 2.1])
PKG_CHECK_MODULES([INIH], [inih])
PKG_CHECK_MODULES([JANSSON], [jansson >= 2.14])
PKG_CHECK_MODULES([LZMA], [liblzma])
PKG_CHECK_MODULES([NCURSES], [ncursesw])
PKG_CHECK_MODULES([PROTOBUF], [libprotobuf-c >= 1.3.1])
PKG_CHECK_MODULES([SECCOMP], [libseccomp >= 2.5.2])
PKG_CHECK_MODULES([SYSTEMD], [libsystemd])
PKG_CHECK_MODULES([TRACEEVENT], [libtraceevent >= 1.3])
PKG_CHECK_MODULES([XXHASH], [libxxhash >= 0.8])
PKG_CHECK_MODULES([ZSTD], [libzstd >= 1.4])
AC_CHECK_LIB([iberty], [rust_demangle_callback], [AC_SUBST([IBERTY_LIBS], [-liberty])],
	[AC_MSG_ERROR([the libiberty of binutils 2.35 or later is needed])])
dnl Debian gives its headers a directory, and Red Hat's binutils-devel does not.
AC_CHECK_HEADERS([libiberty/demangle.h demangle.h], [found_demangle_h=yes; break])
AS_IF([test -z "$found_demangle_h"], [AC_MSG_ERROR([libiberty's header demangle.h is missing])])
AC_CHECK_HEADER([perfmon/pfmlib_perf_event.h], [], [AC_MSG_ERROR([libpfm4 is missing])])

AS_CASE([$host_cpu],
	[x86_64], [BPF_ARCH=x86],
	[aarch64], [BPF_ARCH=arm64],
	[AC_MSG_ERROR([profd runs on x86-64 and arm64, not on $host_cpu])])
AC_SUBST([BPF_ARCH])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [make warnings errors])])
AS_IF([test "$enable_werror" = yes], [AC_SUBST([WERROR_CFLAGS], [-Werror])])

AC_ARG_ENABLE([sanitizers],
	[AS_HELP_STRING([--enable-sanitizers@<:@=thread@:>@], [build with ASan and UBSan, or with TSan])],
	[], [enable_sanitizers=no])
AS_CASE([$enable_sanitizers],
	[no], [],
	[yes], [SANITIZER_CFLAGS="-fsanitize=address,undefined -fno-sanitize-recover=all"],
	[thread], [SANITIZER_CFLAGS=-fsanitize=thread],
	[AC_MSG_ERROR([--enable-sanitizers takes no value, or thread])])
AC_SUBST([SANITIZER_CFLAGS])
AS_IF([test -n "$SANITIZER_CFLAGS"], [AC_DEFINE([PROFD_SANITIZED], [1], [Built with a sanitizer])])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
