#include "database/session.h"

#include <ctype.h>
#include <strings.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"
#include "credentials/encoding.h"
#include "rules/path.h"

static bool covers(const Rule *rule, const Target *target, const void *userdata) {
    return rule_covers(rule, target);
}

static bool may_write(const Rule *rule, const Target *target, const void *userdata) {
    for (SqlKind kind = 0; rule_covers(rule, target) && kind < SQL_KINDS; kind++)
        if (sql_kind_writes(kind) &&
            !sql_conditions_find_unmet(&rule->conditions, &(SqlUse){&(SqlAccess){kind, "", ""}}))
            return true;
    return false;
}

static bool has_conditions(const Rule *rule, const Target *target, const void *userdata) {
    return rule_covers(rule, target) && scheme_is_sql(rule->scheme) && rule->conditions.count > 0;
}

static bool names_tables(const Rule *rule, const Target *target, const void *userdata) {
    return rule_covers(rule, target) && sql_conditions_name_tables(&rule->conditions);
}

static bool some_rule(const DatabaseSession *session, RuleTest *test) {
    return rule_list_find(&session->credential->allow, &session->target, test, NULL) ||
           policy_has_restriction(session->policy, &session->target, test);
}

const char *database_pinned_value(const DatabaseSession *session, const char *name) {
    const char *value = NULL;
    size_t length = strlen(name);

    STRV_FOREACH (assignment, &session->pinned)
        if (strncasecmp(assignment, name, length) == 0 && assignment[length] == '=')
            value = assignment + length + 1;
    return value;
}

static void pin_settings(DatabaseSession *session) {
    /* Otherwise the server would not end a string where the parser does. */
    strv_add(&session->pinned, "standard_conforming_strings=on");
    if (session->read_only)
        strv_add(&session->pinned, "default_transaction_read_only=on");
    STRV_FOREACH (assignment, &session->credential->settings)
        strv_add(&session->pinned, assignment);
    if (!database_pinned_value(session, "search_path") && session->names_tables)
        strv_add(&session->pinned, "search_path=public");

    AUTO_FREE char *path = xstrdup(database_pinned_value(session, "search_path") ?: "");
    for (char *c = path; *c; c++)
        *c = (char)tolower((unsigned char)*c);
    for (char *state, *schema = strtok_r(path, ",", &state); schema; schema = strtok_r(NULL, ",", &state))
        strv_add(&session->schemas, schema);
}

static Decision refuse_database(const DatabaseSession *session) {
    const Target *target = &session->target;
    const char *name = session->credential->name;
    AUTO_FREE char *text = xasprintf("%s://%s:%u%s sql.statement=select", scheme_name(target->scheme),
                                     target->host, target->port, target->path);
    CLEANUP(rule_clear) Rule rule = {0};
    Decision decision = {VERDICT_DENY, NULL, session->credential, .lacks_rule = true,
                         .reason = ruling_reason(RULING_NO_RULE, NULL, name)};

    if (credential_rule_for_host(session->credential, target->host) && rule_parse(text, false, &rule) >= 0)
        decision.suggestion = xasprintf("Allow=%s to [Credential %s]", rule.text, name);
    return decision;
}

Decision database_session_open(const Policy *policy, const Credential *credential, const Target *server,
                               const char *database, DatabaseSession *ret) {
    AUTO_FREE char *cut = xstrndup(database, SQL_NAME_MAX), *encoded = percent_encode(cut, "");

    *ret = (DatabaseSession){policy, credential, xasprintf("/%s", encoded)};
    ret->target = (Target){server->scheme, server->host, server->port, METHOD_SQL, NULL, ret->path};
    if (!*database || strlen(database) > SQL_NAME_MAX || path_check(ret->path) < 0)
        return (Decision){VERDICT_DENY,
                          .reason = xasprintf("it names no database in at most %d bytes", SQL_NAME_MAX)};

    const Rule *denial = rule_list_match(&policy->network.deny, &ret->target);
    if (denial)
        return (Decision){VERDICT_DENY, denial, .reason = describe_denial(denial)};
    const Rule *rule = rule_list_find(&credential->allow, &ret->target, covers, NULL);
    if (!rule)
        return refuse_database(ret);

    ret->read_only = !rule_list_find(&credential->allow, &ret->target, may_write, NULL);
    ret->guards_reads = !ret->read_only && some_rule(ret, has_conditions);
    ret->names_tables = some_rule(ret, names_tables);
    pin_settings(ret);
    return (Decision){VERDICT_ALLOW, rule};
}

bool database_session_bound(DatabaseSession *session, const Policy *ceiling) {
    const DatabaseSession other = {ceiling, policy_find_credential(ceiling, session->credential->name),
                                   .target = session->target};

    if (!other.credential || !rule_list_find(&other.credential->allow, &other.target, covers, NULL))
        return false;
    *ARRAY_APPEND(session->ceilings, session->n_ceilings) = ceiling;
    session->read_only |= !rule_list_find(&other.credential->allow, &other.target, may_write, NULL);
    session->guards_reads =
        !session->read_only && (session->guards_reads || some_rule(&other, has_conditions));
    session->names_tables |= some_rule(&other, names_tables);
    strv_clear(&session->pinned);
    strv_clear(&session->schemas);
    pin_settings(session);
    return true;
}

void database_session_clear(DatabaseSession *session) {
    free((void *)session->ceilings);
    free(session->path);
    strv_clear(&session->pinned);
    strv_clear(&session->schemas);
    *session = (DatabaseSession){0};
}

static bool is_one_of(const char *text, const char *const *choices) {
    for (; text && *choices; choices++)
        if (strcasecmp(text, *choices) == 0)
            return true;
    return false;
}

#define IS_ONE_OF(text, ...) is_one_of(text, (const char *const[]){__VA_ARGS__, NULL})

int database_check_setting(const DatabaseSession *session, const char *name, const char *value) {
    if (!name)
        return fail(EACCES, "it changes a setting without naming it plainly; use SET");
    if (IS_ONE_OF(name, "role", "session_authorization"))
        return fail(EACCES, "a session keeps the role that it logged in with");
    /* In some encodings, a byte of a character can look like a quote or a backslash. asyncpg adds quotes. */
    if (IS_ONE_OF(name, "client_encoding") &&
        !IS_ONE_OF(value, "UTF8", "UTF-8", "'UTF-8'", "UNICODE", "SQL_ASCII"))
        return fail(EACCES, "statements are read as UTF-8, so client_encoding must be UTF8");
    if (session->read_only && IS_ONE_OF(name, "transaction_read_only", "default_transaction_read_only"))
        return IS_ONE_OF(value, "on", "true") ? 0
                                              : fail(EACCES, "no rule allows a write, so %s stays on", name);
    /* pg_dump empties it, and then a name without a schema finds no table. */
    if (IS_ONE_OF(name, "search_path") && IS_ONE_OF(value, "", "pg_catalog"))
        return 0;

    const char *pinned = database_pinned_value(session, name);
    if (pinned)
        return value && streq(value, pinned) ? 0 : fail(EACCES, "the setting %s is pinned", name);
    /* Row-level security may read any of them. */
    if (session->credential->settings.count > 0 && strchr(name, '.'))
        return fail(EACCES, "with Settings=, only the policy sets custom settings such as %.64s", name);
    return 0;
}
