#pragma once

/* A rule is [METHOD,… ][SCHEME://]HOST[:PORT][/PATH][ CONDITION…]. */

#include <stdbool.h>
#include <stdint.h>

#include "base/strv.h"
#include "rules/condition.h"
#include "rules/scheme.h"

typedef struct RuleIndex RuleIndex;

typedef struct Rule {
    bool deny; /* it reaches as far as a denial: Deny=, Match=, and the half of an Ask= that holds requests */
    bool ask;  /* either half of an Ask=; the other is among the allowing rules, and grants only once approved
                */
    bool has_parameter; /* one of Parameters= went into it */
    Strv methods;       /* empty: all */
    Scheme scheme;
    bool wildcard;     /* any name below `host`, not `host` itself */
    char *host;        /* lower case, without "*." or a final dot; may be an IPv4 address */
    uint16_t port;     /* 0: all, only in a denial */
    char *path;        /* NULL: all */
    char *marked_path; /* as written, if it has a mark of secret-mark.h; else NULL */
    ConditionList conditions;
    char *text;   /* the rule in its plainest spelling, without its secrets */
    char *origin; /* FILE:LINE */
} Rule;

/* index.h searches it. */
typedef struct RuleList {
    Rule *items;
    size_t count;
    RuleIndex *index;
} RuleList;

/* A lower-case DNS name without a final dot. */
bool host_name_is_valid(const char *name);
/* Lowers the case and drops a final dot. */
void host_name_normalise(char *name);

/* Refuses a rule that could never match. `origin` is left NULL. */
int rule_parse(const char *text, bool deny, Rule *ret);
void rule_clear(Rule *rule);
void rule_list_clear(RuleList *list);

bool rule_matches_host(const Rule *rule, const char *host);
/* Its methods as bits, all of them if it names none. */
uint32_t rule_method_set(const Rule *rule);
