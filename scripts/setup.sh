# shellcheck shell=bash
# What the scripts share: packages and the build. It leaves the caller in the source's root.
# The build directory is $PROFD_BUILD, or build/; $PROFD_CONFIGURE adds options to a new one.

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
build=$(realpath -m "${PROFD_BUILD:-$root/build}")
cd "$root" || exit

say() {
	echo "${0##*/}: $*" >&2
}

as_root() {
	if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# Prints the entries of package lists, without comments.
list_entries() {
	sed -E 's/\s*(#.*)?$//; /^$/d' "$@"
}

# Usage: install_packages LIST...
# An entry is a dependency as apt takes it, so "a | b" serves both Debian and Ubuntu.
install_packages() {
	local wanted plan tools
	mapfile -t wanted < <(list_entries "$@" | sort -u)
	if ! command -v apt-get >/dev/null; then
		say "this needs Debian or Ubuntu; elsewhere, install the likes of: ${wanted[*]}"
		return 1
	fi
	local satisfy=(apt-get satisfy --yes --no-install-recommends --no-remove "${wanted[@]}")
	if ! plan=$("${satisfy[@]}" --simulate 2>&1) || grep -q '^Inst ' <<<"$plan"; then
		say "installing packages"
		as_root apt-get -qq update
		as_root env DEBIAN_FRONTEND=noninteractive "${satisfy[@]}" -qq >/dev/null
	fi

	# Ubuntu's perf and bpftool on PATH are wrappers, which refuse any kernel but their own.
	for tools in /usr/lib/linux-tools/*/bpftool; do
		if [[ -x $tools ]]; then PATH=${tools%/*}:$PATH; fi
	done
}

# Installs each scripts/packages/conda-AREA.txt in conda/AREA of the build directory.
install_conda_packages() {
	local list area wanted
	for list in scripts/packages/conda-*.txt; do
		area=${list#*conda-}
		area=$build/conda/${area%.txt}
		cmp -s "$list" "$area/installed.txt" && continue
		if ! command -v micromamba >/dev/null; then
			say "the slow tests need micromamba on PATH, to install $list"
			return 1
		fi
		say "installing $list"
		mapfile -t wanted < <(list_entries "$list")
		rm -rf "$area"
		micromamba create --quiet --yes --prefix "$area" \
			--override-channels --channel conda-forge "${wanted[@]}"
		cp "$list" "$area/installed.txt"
	done
}

# Usage: build_profd [TARGET...]
build_profd() {
	local options
	read -ra options <<<"${PROFD_CONFIGURE:-}"
	[[ -x configure ]] || autoreconf -i
	if [[ ! -f $build/Makefile ]]; then
		mkdir -p "$build"
		(cd "$build" && "$(realpath --relative-to=. "$root")/configure" --quiet "${options[@]}")
	fi
	make -s -C "$build" -j "$(nproc)" "$@"
}

# Prints make's expansion of $1, once the generated headers exist.
make_expand() {
	make -s -C "$build" --eval "expand: ; @\$(MAKE) Makefile \$(BUILT_SOURCES) >&2; echo $1" \
		expand | tail -n 1
}
