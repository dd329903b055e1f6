#pragma once

/* What a policy's rules have marked as secret in their paths, and the hiding of it. */

#include "rules/rule.h"

#define PATH_SECRETS_MAX 64 /* rules */

typedef struct Policy Policy;

/* It outlasts the rules, so clearing Allow= reveals nothing. */
typedef struct PathSecrets {
    RuleList rules; /* only their hosts and paths */
    Strv values;    /* in each usual spelling */
} PathSecrets;

/* Does nothing for a rule without a mark. */
int path_secrets_add(PathSecrets *secrets, const Rule *rule);
void path_secrets_clear(PathSecrets *secrets);
/* Fails if a rule has a secret outside a mark, where it would be shown. */
int path_secrets_verify(const Policy *policy);

/* Each returns a copy in which SECRET_SHOWN stands for what may be secret. `path` may be malformed. */
char *policy_hide_in_path(const Policy *policy, const char *host, const char *path);
/* Only the values that the rules spell out. */
char *policy_hide_in_text(const Policy *policy, const char *text);
/* Those, and the paths of URLs. Only the first `size_max` bytes are of use. */
char *policy_hide_in_command(const Policy *policy, const char *command, size_t size_max);
