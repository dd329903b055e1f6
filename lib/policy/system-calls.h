#pragma once

/* Accepts a system call or a group that every supported systemd knows. systemd itself skips a name it does
 * not know, which would turn a misspelt denial into none. */
int system_call_check(const char *name);
