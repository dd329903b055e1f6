/* The steps, in order: a body's method and keys, Deny=, the allowing rules, Ask=.
 *
 * An Ask= has two halves. One reaches as far as a denial, and holds what an Allow= would have let through.
 * The other is among the allowing rules of its section, and grants no more than an Allow= of the same text
 * would: so an approval never sends a token where its credential does not name. */

#include "credentials/decision.h"

#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"
#include "credentials/body-method.h"
#include "credentials/form-keys.h"
#include "rules/request.h"

void decision_clear(Decision *decision) {
    free(decision->reason);
    free(decision->suggestion);
    *decision = (Decision){0};
}

static const Rule *find_allowing(const Policy *policy, const Target *target, RuleTest *test,
                                 const void *userdata) {
    const Rule *rule = rule_list_find(&policy->network.allow, target, test, userdata);

    for (size_t i = 0; !rule && i < policy->credentials.count; i++)
        rule = rule_list_find(&policy->credentials.items[i].allow, target, test, userdata);
    return rule;
}

static bool some_rule(const Policy *policy, const Target *target, RuleTest *test) {
    return policy->n_conditions > 0 &&
           (policy_has_restriction(policy, target, test) || find_allowing(policy, target, test, NULL));
}

/* Some servers merge the query with such a body. */
static bool has_parameters(const Content *content) {
    return content_body_type(content) != BODY_OTHER;
}

static bool reads_body(const Rule *rule, const Target *target, const void *userdata) {
    const ConditionList *conditions = &rule->conditions;
    bool limits_form =
        !rule->deny && conditions_limit_form(conditions) && content_body_type(target->content) == BODY_FORM;

    return (conditions->reads_body || limits_form ||
            (conditions->names_parameter && has_parameters(target->content))) &&
           rule_covers(rule, target);
}

static bool names_other_methods(const Rule *rule, const Target *target, const void *userdata) {
    return rule_covers_server(rule, target) && rule->methods.count > 0 && !rule_covers(rule, target);
}

static bool covers(const Rule *rule, const Target *target, const void *userdata) {
    return rule_covers(rule, target);
}

bool request_body_is_searched(const Policy *policy, const Target *target) {
    return host_credentials(policy, target->host).count > 0 ||
           (streq(target->method, "POST") && policy_has_restriction(policy, target, names_other_methods));
}

static bool form_matters(const Policy *policy, const Target *target) {
    return content_may_be_form(target->content) && request_body_is_searched(policy, target);
}

static bool field_needs_body(const FieldName *field, const Content *content) {
    return field_is_in_body(field) || (field->source == FIELD_QUERY && has_parameters(content));
}

bool request_needs_body(const Policy *policy, const Target *target) {
    const Content *content = target->content;

    if (!content->has_body)
        return false;
    for (size_t i = 0; i < policy->budgets.count; i++) {
        const Budget *budget = &policy->budgets.items[i];
        if (budget->sum.text && field_needs_body(&budget->sum, content) &&
            rule_list_find(&budget->match, target, covers, NULL))
            return true;
    }
    for (size_t i = 0; i < policy->network.record.count; i++)
        if (field_needs_body(&policy->network.record.items[i], content) &&
            (content_body_type(content) == BODY_JSON || content_body_type(content) == BODY_FORM))
            return true;
    return some_rule(policy, target, reads_body) || form_matters(policy, target);
}

static int inspect_body(const Policy *policy, Target *target) {
    Content *content = target->content;
    MethodScan scan;
    int r = 0;

    if (!content->body)
        return form_matters(policy, target) ? fail(EBADMSG, "its form has not been read") : 0;

    HostCredentials host = host_credentials(policy, target->host);
    if (target->override && !content->override)
        content->override = xstrdup(target->override);
    if (content_may_be_form(content))
        r = form_inspect(content, &host);
    if (r >= 0 && method_scan_start(&scan, content))
        r = method_scan_feed(&scan, content->body, content->size, &content->override);
    if (content->override)
        target->override = content->override;
    return r < 0 ? r : target_check_methods(target);
}

static Decision refuse_unreadable(const Rule *rule, const Content *content) {
    /* The rule is about POSTs, and could read this as one. */
    bool wants_post = content->is_upgrade && rule && strv_contains(&rule->methods, "POST") &&
                      !strv_contains(&rule->methods, "GET");

    return (Decision){VERDICT_DENY, rule, .wants_plain_http = wants_post,
                      .reason = xasprintf("a rule depends on what it says, but %s", content->problem)};
}

static bool grants_if_approved(const Rule *rule, const Target *target, const void *userdata) {
    return rule->ask && rule_covers(rule, target) && conditions_may_hold(&rule->conditions, target->content);
}

static bool is_conditional(const Rule *rule, const Target *target, const void *userdata) {
    return !rule->ask && rule->conditions.count > 0 && rule_covers(rule, target);
}

/* Among the rules of the credential, or of all sections if it is NULL. */
static const Rule *find_grant(const Policy *policy, const Credential *credential, const Target *target,
                              RuleTest *test, const void *userdata) {
    return credential ? rule_list_find(&credential->allow, target, test, userdata)
                      : find_allowing(policy, target, test, userdata);
}

static Decision explain_refusal(const Policy *policy, const Credential *credential, const Target *target,
                                Ruling ruling) {
    const Rule *near =
        ruling == RULING_NO_RULE ? find_grant(policy, credential, target, is_conditional, NULL) : NULL;
    const char *name = credential ? credential->name : NULL;
    Decision decision = {VERDICT_DENY, near, credential};
    AUTO_FREE char *why = NULL;

    if (near && !conditions_hold(&near->conditions, target->content, &why) && why) {
        decision.reason = xasprintf("Allow=%s does not cover it: %s", near->text, why);
        return decision;
    }
    if (near && near->conditions.reads_mcp) {
        decision.reason = xasprintf(
            "Allow=%s does not cover it: MCP's housekeeping needs a rule whose path is one endpoint",
            near->text);
        return decision;
    }
    Target post = {target->scheme, target->host, target->port, "POST", NULL, target->path};
    if (target->content->is_upgrade && find_grant(policy, credential, &post, is_conditional, NULL)) {
        decision.reason =
            xstrdup("a rule depends on what it says, but what a WebSocket carries is not read; send a POST");
        decision.wants_plain_http = true;
        return decision;
    }
    decision.reason = ruling_reason(ruling, NULL, name);
    decision.lacks_rule = ruling == RULING_NO_RULE;
    if (decision.lacks_rule)
        decision.suggestion = suggest_allow(policy, target, name);
    return decision;
}

static Decision grant(const Policy *policy, const Credential *credential, const Target *target) {
    Content *content = target->content;
    const Rule *rule;

    content->token_parameter = credential ? credential->parameter : NULL;
    Ruling ruling = credential ? ruling_with_credential(credential, target, &rule)
                               : ruling_without_key(policy, target, &rule);
    if (ruling == RULING_ALLOWED) {
        free(TAKE(content->problem));
        return (Decision){VERDICT_ALLOW, rule};
    }

    rule = ruling == RULING_NO_RULE ? find_grant(policy, credential, target, grants_if_approved, NULL) : NULL;
    if (content->problem)
        return refuse_unreadable(rule, content);
    return rule ? (Decision){VERDICT_ASK, rule} : explain_refusal(policy, credential, target, ruling);
}

/* Otherwise the agent could choose what the audit leaves out. */
static int check_record(const FieldNameList *fields, Content *content) {
    for (size_t i = 0; i < fields->count; i++) {
        CLEANUP(strv_clear) Strv values = {0};

        int r = content_values(content, &fields->items[i], &values);
        if (r < 0)
            return fail_context(r, "Record=%s cannot read it", fields->items[i].text);
    }
    return 0;
}

static Decision apply_rules(const Policy *policy, Target *target, const Credential *const *carried,
                            size_t n_carried) {
    Content *content = target->content;

    free(TAKE(content->problem));
    content->token_parameter = NULL;
    for (size_t i = 0; i < n_carried; i++)
        if (carried[i]->parameter)
            content->token_parameter = carried[i]->parameter;
    if (inspect_body(policy, target) < 0)
        return (Decision){VERDICT_DENY, .reason = xstrdup(failure_message())};

    const Rule *denial = rule_list_match(&policy->network.deny, target);
    if (denial && content->problem)
        return refuse_unreadable(denial, content);
    if (denial)
        return (Decision){VERDICT_DENY, denial, .reason = describe_denial(denial)};
    if (check_record(&policy->network.record, content) < 0)
        return (Decision){VERDICT_DENY, .reason = xstrdup(failure_message())};

    Decision decision = grant(policy, n_carried > 0 ? carried[0] : NULL, target);
    for (size_t i = 1; decision.verdict != VERDICT_DENY && i < n_carried; i++) {
        Decision other = grant(policy, carried[i], target);
        if (other.verdict < decision.verdict)
            decision = other;
    }
    if (decision.verdict == VERDICT_DENY)
        return decision;

    const Rule *question =
        decision.verdict == VERDICT_ASK ? decision.rule : rule_list_match(&policy->network.ask, target);
    if (!question)
        return decision;
    /* A person could misread it too. */
    if (content->problem)
        return refuse_unreadable(question, content);
    return (Decision){VERDICT_ASK, question, .reason = xasprintf("Ask=%s wants it approved", question->text)};
}

static bool covers_by_override(const Rule *rule, const Target *target, const void *userdata) {
    Target plain = *target;

    plain.override = NULL;
    return rule_covers(rule, target) && !rule_covers(rule, &plain);
}

static bool covers_and_is(const Rule *rule, const Target *target, const void *wanted) {
    return rule == wanted && rule_covers(rule, target);
}

int request_check_late_override(const Policy *policy, const Target *target, const Rule *allowing,
                                const Credential *const *carried, size_t n_carried,
                                const Credential *certified) {
    const Rule *rule;

    int r = target_check_methods(target);
    if (r < 0)
        return r;
    if (policy_has_restriction(policy, target, covers_by_override))
        return fail(EACCES, "its body has _method=%s, which a Deny=, Ask= or Match= names", target->override);

    bool allowed = allowing && rule_covers(allowing, target);
    if (!allowed && n_carried == 0)
        allowed = ruling_without_key(policy, target, &rule) == RULING_ALLOWED;
    if (!allowed && n_carried > 0)
        allowed = ruling_with_credential(carried[0], target, &rule) == RULING_ALLOWED;
    for (size_t i = 1; allowed && i < n_carried; i++)
        allowed = ruling_with_credential(carried[i], target, &rule) == RULING_ALLOWED;
    /* A certificate goes with a request that another section's rule may have let through. */
    if (allowed && certified && !rule_list_find(&certified->allow, target, covers_and_is, allowing))
        allowed = ruling_with_credential(certified, target, &rule) == RULING_ALLOWED;
    if (!allowed)
        return fail(EACCES, "its body has _method=%s, and no rule allows both methods", target->override);
    return 0;
}

static bool may_certify(const Credential *credential, const Target *target, Verdict verdict) {
    const Rule *rule;

    if (!credential->client_certificate || credential->expose || target->scheme != SCHEME_HTTPS)
        return false;
    return ruling_with_credential(credential, target, &rule) == RULING_ALLOWED ||
           (verdict == VERDICT_ASK && rule_list_find(&credential->allow, target, grants_if_approved, NULL));
}

/* A token may be bound to its credential's certificate, so that one comes first. */
static int choose_certificate(const Policy *policy, const Target *target, const Credential *const *carried,
                              size_t n_carried, Decision *decision) {
    for (size_t i = 0; i < n_carried; i++) {
        const Credential *other = decision->certified;

        if (!carried[i]->client_certificate)
            continue;
        if (other && !streq(other->client_certificate, carried[i]->client_certificate))
            return fail(EACCES, "credentials '%s' and '%s' have different client certificates", other->name,
                        carried[i]->name);
        decision->certified = other ?: carried[i];
    }
    for (size_t i = 0; !decision->certified && i < policy->credentials.count; i++)
        if (may_certify(&policy->credentials.items[i], target, decision->verdict))
            decision->certified = &policy->credentials.items[i];
    /* What a rule cannot read, it does not grant. Another rule has let the request through. */
    free(TAKE(target->content->problem));
    return 0;
}

Decision request_decide(const Policy *policy, Target *target, const Credential *const *carried,
                        size_t n_carried) {
    Decision decision = apply_rules(policy, target, carried, n_carried);

    if (decision.verdict == VERDICT_DENY ||
        choose_certificate(policy, target, carried, n_carried, &decision) >= 0)
        return decision;
    decision_clear(&decision);
    return (Decision){VERDICT_DENY, .reason = xstrdup(failure_message())};
}

static bool reads_mcp(const Rule *rule, const Target *target, const void *userdata) {
    return rule->conditions.reads_mcp && rule_covers_server(rule, target);
}

bool request_is_mcp(const Policy *policy, const Target *target) {
    return some_rule(policy, target, reads_mcp);
}

static bool denies_tool(const Rule *rule, const Target *target, const void *tool) {
    bool alone;

    return rule_covers(rule, target) && conditions_fit_tool(&rule->conditions, tool, true, &alone) && alone;
}

static bool may_grant_tool(const Rule *rule, const Target *target, const void *tool) {
    return rule_covers(rule, target) &&
           conditions_fit_tool(&rule->conditions, tool, rule->ask, &(bool){false});
}

bool tool_may_be_allowed(const Policy *policy, const Target *target, const Credential *const *carried,
                         size_t n_carried, const char *tool) {
    const Target call = {target->scheme, target->host, target->port, "POST", NULL, target->path};

    if (rule_list_find(&policy->network.deny, &call, denies_tool, tool))
        return false;
    for (size_t i = 0; i < n_carried; i++)
        if (!find_grant(policy, carried[i], &call, may_grant_tool, tool))
            return false;
    return n_carried > 0 || find_grant(policy, NULL, &call, may_grant_tool, tool);
}
