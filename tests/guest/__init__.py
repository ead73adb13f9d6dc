"""Tests that need a whole machine, and the rig that boots one."""
