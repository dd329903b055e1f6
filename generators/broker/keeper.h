#pragma once

/* Keeps the pools, and hands their sandboxes to launchers that connect to `listener`. When this process ends,
 * those that were never claimed end with it. */
__attribute__((noreturn)) void keeper_run(int listener);
