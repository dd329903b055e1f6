#include "database/decision.h"

#include <strings.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"

bool statement_reads(const SqlStatement *statement) {
    for (size_t i = 0; i < statement->n_accesses; i++)
        if (statement->accesses[i].kind == SQL_SELECT)
            return true;
    return statement->flags & SQL_FETCHES;
}

static bool writes(const SqlStatement *statement) {
    for (size_t i = 0; i < statement->n_accesses; i++)
        if (sql_kind_writes(statement->accesses[i].kind))
            return true;
    return false;
}

bool script_needs_guard(const DatabaseSession *session, const SqlScript *script,
                        const SqlStatement *prepared) {
    bool reads = prepared;

    if (!session->guards_reads || (prepared && writes(prepared)))
        return false;
    for (size_t i = 0; i < script->count; i++) {
        if (writes(&script->statements[i]))
            return false;
        reads |= statement_reads(&script->statements[i]);
    }
    return reads;
}

static bool could_lift_guard(const SqlStatement *statement) {
    for (size_t i = 0; i < statement->n_settings; i++)
        if (strcasecmp(statement->settings[i].name ?: "", "transaction_read_only") == 0)
            return true;
    return statement->flags & SQL_CONTROLS;
}

int script_check(const DatabaseSession *session, const SqlScript *script, const SqlStatement *prepared) {
    if (script->error)
        return fail(EBADMSG, "it cannot be parsed: %s", script->error);

    bool guarded = script_needs_guard(session, script, prepared),
         lifts = prepared && could_lift_guard(prepared);
    for (size_t i = 0; i < script->count; i++) {
        if (script->count > 1 && script->statements[i].flags & (SQL_PREPARES | SQL_EXECUTES))
            return fail(EACCES, "PREPARE and EXECUTE must each be sent by themselves");
        lifts |= could_lift_guard(&script->statements[i]);
    }
    if (guarded && lifts)
        return fail(EACCES,
                    "a select is run read-only, so send BEGIN, COMMIT and their kin by themselves, and "
                    "declare no cursor WITH HOLD");
    return 0;
}

static int check_row_security(const DatabaseSession *session, const SqlStatement *statement) {
    if (statement->flags & SQL_MEASURES)
        return fail(EACCES, "EXPLAIN ANALYZE would count the rows that Settings= hides");
    if (statement->flags & SQL_RESETS_ROLE && database_pinned_value(session, "role"))
        return fail(EACCES, "it would undo the pinned role");
    for (size_t i = 0; i < statement->n_accesses; i++) {
        const SqlAccess *access = &statement->accesses[i];

        if (sql_kind_evades_row_security(access->kind))
            return fail(EACCES, "a statement of the kind '%s' could get round Settings=",
                        sql_kind_name(access->kind));
        if (streq(access->table, "pg_stat_activity") || streq(access->table, "pg_stat_statements"))
            return fail(EACCES, "%s would show the statements of runs with other Settings=", access->table);
    }
    return 0;
}

/* What no rule can allow. */
static int check_statement(const DatabaseSession *session, const SqlStatement *statement) {
    if (statement->flags & SQL_EDITS_ROLE)
        return fail(EACCES, "with CREATE ROLE or ALTER ROLE, the agent could get a password of its own");
    if (statement->flags & SQL_ALIASES && session->names_tables)
        return fail(EACCES, "a write to this view would get round sql.table=; make it read-only, as in "
                            "WITH t AS (SELECT ...) SELECT * FROM t");
    for (size_t i = 0; i < statement->n_settings; i++)
        if (database_check_setting(session, statement->settings[i].name, statement->settings[i].value) < 0)
            return -EACCES;
    return session->credential->settings.count > 0 ? check_row_security(session, statement) : 0;
}

static bool grants_if_approved(const Rule *rule, const Target *target, const void *userdata) {
    return rule->ask && rule_covers(rule, target) &&
           !sql_conditions_find_unmet(&rule->conditions, target->sql);
}

static Decision refuse_access(const DatabaseSession *session, const SqlAccess *access) {
    const char *table = access->any_table ? "tables that it does not name" : access->table;

    return (Decision){VERDICT_DENY, NULL, session->credential,
                      .reason =
                          xasprintf("no Allow= of credential '%s' covers %s%s%s%s%s",
                                    session->credential->name, sql_kind_name(access->kind),
                                    *table ? " on " : "", access->schema, *access->schema ? "." : "", table)};
}

static Decision decide_access(const DatabaseSession *session, const SqlAccess *access) {
    const NetworkPolicy *network = &session->policy->network;
    const RuleList *allow = &session->credential->allow;
    const SqlUse use = {access, &session->schemas};
    Target target = session->target;

    target.sql = &use;
    const Rule *denial = rule_list_match(&network->deny, &target);
    if (denial)
        return (Decision){VERDICT_DENY, denial, .reason = describe_denial(denial)};

    const Rule *grant = rule_list_match(allow, &target);
    const Rule *question = grant ? rule_list_match(&network->ask, &target)
                                 : rule_list_find(allow, &target, grants_if_approved, NULL);
    if (question)
        return (Decision){VERDICT_ASK, question,
                          .reason = xasprintf("Ask=%s wants it approved", question->text)};
    return grant ? (Decision){VERDICT_ALLOW, grant} : refuse_access(session, access);
}

void decision_keep_stricter(Decision *decision, Decision other) {
    if (other.verdict < decision->verdict || (decision->verdict == VERDICT_ALLOW && !decision->rule)) {
        decision_clear(decision);
        *decision = other;
    } else
        decision_clear(&other);
}

Decision statement_decide(const DatabaseSession *session, const SqlStatement *statement) {
    Decision strictest = {VERDICT_ALLOW};

    for (size_t i = 0; i < statement->n_accesses && strictest.verdict != VERDICT_DENY; i++)
        decision_keep_stricter(&strictest, decide_access(session, &statement->accesses[i]));
    for (size_t c = 0; c < session->n_ceilings; c++) {
        DatabaseSession bound = *session;

        bound.policy = session->ceilings[c];
        bound.credential = policy_find_credential(bound.policy, session->credential->name);
        for (size_t i = 0; i < statement->n_accesses && strictest.verdict != VERDICT_DENY; i++)
            decision_keep_stricter(&strictest, decide_access(&bound, &statement->accesses[i]));
    }
    if (check_statement(session, statement) < 0)
        decision_keep_stricter(&strictest, (Decision){VERDICT_DENY, .reason = xstrdup(failure_message())});
    return strictest;
}

int statement_matches_budget(const DatabaseSession *session, const SqlStatement *statement,
                             const Budget *budget) {
    for (size_t i = 0; i < statement->n_accesses; i++) {
        const SqlUse use = {&statement->accesses[i], &session->schemas};
        Target target = session->target;

        target.sql = &use;
        if (!budget_matches(budget, &target))
            continue;
        if (budget->sum.text)
            return fail(EACCES, "budget '%s' adds up %s, which a statement lacks", budget->name,
                        budget->sum.text);
        return 1;
    }
    return 0;
}
