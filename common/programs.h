/* Finds profd's other executables, relative to the running one, so an installation can move. */
#pragma once

/* @name is relative to the prefix, as in "bin/profd" or "libexec/profd/profd-worker". */
int program_path(const char *name, char **ret);
