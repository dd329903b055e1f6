#pragma once

/* The keys in a tool's settings, as JSON or TOML: an agent's own API key, or the tokens of its MCP servers.
 */

#include <stdbool.h>

/* Whether the file is named like such settings. */
bool tool_settings_match_name(const char *name);

/* Returns the text with "hidden" for each such string, or NULL if it has none. A setting that was a key is
 * also renamed, so that it does not override the run's placeholder. */
char *tool_settings_remove_keys(const char *text);
