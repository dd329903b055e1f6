/* Takes the proxy's steps in the proxy's order: the connection, the request line, Deny=, and then the key. */

#include <ctype.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"
#include "credentials/decision.h"
#include "credentials/encoding.h"
#include "credentials/keys.h"
#include "database/decision.h"
#include "inspect.h"
#include "policy/load.h"
#include "report.h"
#include "rules/path.h"
#include "rules/request.h"
#include "sql/parser.h"
#include "verb.h"

#define EXIT_REFUSED 1
#define EXIT_TROUBLE 2

typedef struct Question {
    PolicySource source;
    Policy *policy;
    const Credential *credential; /* whose placeholder the request carries; NULL: whichever would work */
    Rule server;
    char *method, *override, *path, *query;
    Strv header_lines;
    Header *headers;
    const char *body;
    Content content;
    json_t *answer;
} Question;

static void question_clear(Question *question) {
    strv_clear(&question->source.properties);
    strv_clear(&question->source.values);
    strv_clear(&question->header_lines);
    free(question->headers);
    content_clear(&question->content);
    policy_free(question->policy);
    rule_clear(&question->server);
    free(question->method);
    free(question->override);
    free(question->path);
    free(question->query);
    json_decref(question->answer);
}

static int parse_request(Question *question, const char *method, const char *url) {
    const char *separator = strstr(url, "://");
    size_t start = separator && separator < strpbrk(url, "/?#") ? (size_t)(separator - url) + 3 : 0;
    const char *path = url + start + strcspn(url + start, "/?#"), *query = path + strcspn(path, "?#");
    AUTO_FREE char *server = xstrndup(url, (size_t)(path - url));

    question->method = xstrdup(method);
    for (char *c = question->method; *c; c++)
        *c = (char)toupper((unsigned char)*c);
    if (!method_is_valid(question->method))
        return fail(EINVAL, "'%s' is not a method", method);
    if (strpbrk(server, " \t*"))
        return fail(EINVAL, "'%s' is not a URL; give the method as an argument of its own, and one host",
                    url);

    question->path = query > path ? xstrndup(path, (size_t)(query - path)) : xstrdup("/");
    question->query = *query == '?' ? xstrndup(query + 1, strcspn(query + 1, "#")) : NULL;
    path_drop_single_dots(question->path);
    int r = rule_parse(server, false, &question->server);
    if (r >= 0 && scheme_is_sql(question->server.scheme))
        string_replace(&question->method, xstrdup(METHOD_SQL));
    return r;
}

static int parse_content(Question *question) {
    Content *content = &question->content;
    const char *body = question->body;

    question->headers = xcalloc(question->header_lines.count + 1, sizeof(Header));
    *content = (Content){question->method, question->query, question->headers, .has_body = body};
    STRV_FOREACH (line, &question->header_lines) {
        char *colon = strchr(line, ':');

        if (!colon)
            return fail(EINVAL, "'%s' is not of the form NAME: VALUE", line);
        *colon++ = 0;
        question->headers[content->n_headers++] = (Header){line, colon + strspn(colon, " \t")};
    }
    if (body && !content_header(content, "Content-Type"))
        question->headers[content->n_headers++] =
            (Header){"Content-Type",
                     *body == '{' || *body == '[' ? "application/json" : "application/x-www-form-urlencoded"};
    return 0;
}

static int find_credential(Question *question, const char *name) {
    question->credential = policy_find_credential(question->policy, name);
    if (!question->credential)
        return fail(ENOENT, "policy %s has no [Credential %s]", question->policy->name, name);
    if (question->credential->expose)
        return fail(EINVAL, "credential '%s' is exposed, so it has no placeholder; leave it out", name);
    if (!credential_has_placeholder(question->credential))
        return fail(EINVAL, "credential '%s' is used without a placeholder; leave it out", name);
    return 0;
}

static void refuse(Question *question, const char *reason) {
    json_put_string(question->answer, "reason", reason);
}

static void conclude(Question *question, const Decision *decision, const Credential *credential) {
    const Rule *rule = decision->rule;

    json_object_set_new(question->answer, "allowed", json_boolean(decision->verdict == VERDICT_ALLOW));
    if (decision->verdict == VERDICT_ASK)
        json_object_set_new(question->answer, "asks", json_true());
    json_put_string(question->answer, "rule", rule ? rule->text : NULL);
    json_put_string(question->answer, "origin", rule ? rule->origin : NULL);
    json_put_string(question->answer, "credential", credential ? credential->name : NULL);
    describe_string(question->answer, "certificate", decision->certified ? decision->certified->name : NULL);
    json_put_string(question->answer, "reason", decision->reason);
    json_put_string(question->answer, "suggestion", decision->suggestion);
}

static void conclude_connection(Question *question, Ruling ruling, const Rule *rule, const Target *target) {
    CLEANUP(decision_clear)
    Decision decision = {ruling == RULING_ALLOWED ? VERDICT_ALLOW : VERDICT_DENY, rule};

    if (ruling != RULING_ALLOWED)
        decision.reason = ruling_reason(ruling, rule, NULL);
    if (ruling == RULING_NO_RULE)
        decision.suggestion = suggest_allow(question->policy, target, NULL);
    conclude(question, &decision, NULL);
    if (ruling == RULING_NO_RULE && question->policy->network.ask_unlisted)
        json_put_string(question->answer, "note", "with AskUnlisted=yes, a person may be asked about it");
}

static Decision decide(const Question *question, Target *target, const Credential *credential) {
    return request_decide(question->policy, target, &credential, credential ? 1 : 0);
}

static Verdict try_with(const Question *question, Target *target, const Credential *credential) {
    CLEANUP(decision_clear) Decision decision = decide(question, target, credential);
    return decision.verdict;
}

static const Credential *choose_credential(const Question *question, Target *target,
                                           const HostCredentials *host) {
    for (size_t i = 0; i < host->count; i++)
        if (try_with(question, target, host->items[i]) != VERDICT_DENY)
            return host->items[i];
    /* If nothing lets it through, the host's own credential is where a rule is most likely wanted. */
    return host->count > 0 && try_with(question, target, NULL) == VERDICT_DENY ? host->items[0] : NULL;
}

static void list_budgets(Question *question, Target *target) {
    CLEANUP(strv_clear) Strv names = {0};

    for (size_t i = 0; i < question->policy->budgets.count; i++) {
        const Budget *budget = &question->policy->budgets.items[i];

        if (!budget_matches(budget, target))
            continue;
        strv_add(&names, budget->name);
        if (budget->sum.text && content_sum(target->content, &budget->sum, &(Decimal){0}) < 0) {
            json_object_del(question->answer, "asks");
            json_object_set_new(question->answer, "allowed", json_false());
            fail_context(EACCES, "budget %s cannot count it", budget->name);
            refuse(question, failure_message());
        }
    }
    AUTO_FREE char *list = strv_join(&names, " ");
    describe_string(question->answer, "budgets", *list ? list : NULL);
}

/* Only a run knows its placeholders, so any value in the Parameter= of the named credential stands for one.
 */
static int check_other_keys(const Question *question, const Target *target) {
    HostCredentials host = host_credentials(question->policy, target->host);
    CLEANUP(parameter_clear) Parameter parameter = {.rest = question->query};
    const char *own = question->credential ? question->credential->parameter : NULL;

    while (parameter_next(&parameter))
        if (own && !parameter.within && streq(parameter.name, own))
            own = NULL;
        else if (key_check_parameter(&host, &parameter) < 0)
            return -EACCES;
    return key_check_path(&host, target->path);
}

static void judge_request(Question *question, Target *target) {
    HostCredentials host = host_credentials(question->policy, target->host);

    int r = query_find_override(question->query, question->method, &question->override);
    target->override = question->override;
    if (r < 0 || path_check(target->path) < 0 || target_check_methods(target) < 0) {
        refuse(question, failure_message());
        return;
    }
    target->content = &question->content;
    if (request_needs_body(question->policy, target)) {
        target->content->body = question->body;
        target->content->size = strlen(question->body);
    }

    const Credential *credential = question->credential ?: choose_credential(question, target, &host);
    CLEANUP(decision_clear) Decision decision = decide(question, target, credential);
    bool denied = decision.verdict == VERDICT_DENY && decision.rule && decision.rule->deny;
    if (!denied && check_other_keys(question, target) < 0) {
        refuse(question, failure_message());
        return;
    }
    conclude(question, &decision, denied ? NULL : credential);
    if (decision.verdict == VERDICT_DENY)
        return;
    if (!credential && host.count > 0)
        json_put_string(question->answer, "note",
                        "only without a key; this host takes none for this request");
    list_budgets(question, target);
}

/* Names the SSH key that logs in to the server, if there is one. */
static void note_ssh_key(Question *question, const Target *connection) {
    const CredentialList *credentials = &question->policy->credentials;

    for (size_t i = 0; i < credentials->count; i++) {
        const Credential *credential = &credentials->items[i];

        if (credential->type != CREDENTIAL_SSH_KEY || !rule_list_match(&credential->allow, connection))
            continue;
        AUTO_FREE char *note = xasprintf("it is tunnelled unread; the SSH key signs logins as %s, if the "
                                         "server has a pinned host key",
                                         credential->user);
        json_put_string(question->answer, "credential", credential->name);
        json_put_string(question->answer, "note", note);
        return;
    }
}

static Decision decide_script(const DatabaseSession *session, const SqlScript *script, Strv *budgets) {
    const BudgetList *all = &session->policy->budgets;
    Decision strictest = {VERDICT_ALLOW};

    int r = script_check(session, script, NULL);
    for (size_t i = 0; r >= 0 && i < script->count; i++) {
        decision_keep_stricter(&strictest, statement_decide(session, &script->statements[i]));
        for (size_t j = 0; r >= 0 && j < all->count; j++) {
            r = statement_matches_budget(session, &script->statements[i], &all->items[j]);
            if (r > 0 && !strv_contains(budgets, all->items[j].name))
                strv_add(budgets, all->items[j].name);
        }
    }
    if (r < 0)
        decision_keep_stricter(&strictest, (Decision){VERDICT_DENY, .reason = xstrdup(failure_message())});
    return strictest;
}

/* With the placeholder of `credential`. Without a script, it is only the login. */
static Verdict judge_session(Question *question, const Target *server, const Credential *credential,
                             const SqlScript *script) {
    AUTO_FREE char *database = percent_decode(question->path + 1, strlen(question->path + 1), '+');
    CLEANUP(database_session_clear) DatabaseSession session = {0};
    CLEANUP(strv_clear) Strv budgets = {0};
    CLEANUP(decision_clear)
    Decision decision = database_session_open(question->policy, credential, server, database, &session);

    if (decision.verdict != VERDICT_DENY && script) {
        decision_clear(&decision);
        decision = decide_script(&session, script, &budgets);
    }
    json_object_clear(question->answer);
    conclude(question, &decision, credential);
    if (decision.verdict == VERDICT_DENY)
        return VERDICT_DENY;

    AUTO_FREE char *list = strv_join(&budgets, " ");
    describe_string(question->answer, "budgets", *list ? list : NULL);
    describe_string(question->answer, "note",
                    script ? NULL : "that is the login; give a statement with --data");
    return decision.verdict;
}

static int judge_sql(Question *question, const Target *server) {
    const CredentialList *all = &question->policy->credentials;
    CLEANUP(sql_script_unrefp) SqlScript *script = NULL;

    int r = question->body ? sql_parse_once(question->body, &script) : 0;
    if (r < 0)
        return r;
    refuse(question, "no credential has a rule for it");
    for (size_t i = 0; i < all->count; i++) {
        const Credential *credential = &all->items[i];
        bool chosen = question->credential ? credential == question->credential
                                           : rule_list_find_server(&credential->allow, server->scheme,
                                                                   server->host, server->port) != NULL;

        if (chosen && judge_session(question, server, credential, script) != VERDICT_DENY)
            break;
    }
    return 0;
}

static int judge(Question *question) {
    const Rule *server = &question->server, *rule;
    Target connection = {.host = server->host, .port = server->port}, asked = connection;

    asked.scheme = server->scheme;
    if (!scheme_is_tunnel(asked.scheme)) {
        asked.method = question->method;
        asked.path = question->path;
    }

    Ruling ruling = ruling_on_connection(question->policy, &connection, &rule);
    bool fits = connection.scheme == asked.scheme || connection.scheme == SCHEME_TCP ||
                (asked.scheme == SCHEME_HTTPS && connection.scheme == SCHEME_TLS);
    if (ruling != RULING_ALLOWED)
        conclude_connection(question, ruling, rule,
                            asked.path && path_check(asked.path) < 0 ? &connection : &asked);
    else if (!fits) {
        AUTO_FREE char *reason = xasprintf("Allow=%s (%s) gives this host and port the scheme %s://",
                                           rule->text, rule->origin, scheme_name(rule->scheme));
        refuse(question, reason);
    } else if (scheme_is_tunnel(connection.scheme)) {
        conclude_connection(question, ruling, rule, &asked);
        json_put_string(question->answer, "note", "it is tunnelled unread, and no placeholder is swapped");
        note_ssh_key(question, &connection);
    } else if (scheme_is_sql(connection.scheme))
        return judge_sql(question, &connection);
    else
        judge_request(question, &asked);
    return 0;
}

static void print_answer(const Question *question) {
    static const struct {
        const char *title, *member;
    } rows[] = {{"Reason", "reason"},
                {"Rule", "rule"},
                {"From", "origin"},
                {"Credential", "credential"},
                {"Certificate", "certificate"},
                {"Budgets", "budgets"},
                {"Add", "suggestion"},
                {"Note", "note"}};
    bool allowed = json_get_boolean(question->answer, "allowed"),
         tunnel = scheme_is_tunnel(question->server.scheme);
    AUTO_FREE char *path = text_escape(question->path);

    const char *otherwise = json_get_boolean(question->answer, "asks") ? "Held" : "Refused";

    printf("%s%s%s %s%s%s%s\n", colour(allowed ? COLOUR_GREEN : COLOUR_RED), allowed ? "Allowed" : otherwise,
           colour(COLOUR_OFF), tunnel ? "" : question->method, tunnel ? "" : " ", question->server.text,
           tunnel ? "" : path);
    for (size_t i = 0; i < ELEMENTS(rows); i++)
        if (json_get_string(question->answer, rows[i].member))
            report_row(rows[i].title, "%s", json_get_string(question->answer, rows[i].member));
}

static int run(Call *call) {
    CLEANUP(question_clear) Question question = {0};
    const char *credential = NULL;
    bool as_json = false;

    int r = call_parse(
        call,
        (const Option[]){
            {"credential", 'c', "NAME", "The request carries this credential's placeholder",
             .text = &credential},
            {"header", 'H', "NAME:VALUE", "The request has this header", .list = &question.header_lines},
            {"data", 'd', "TEXT", "The request has this body: JSON, a form, or SQL", .text = &question.body},
            OPTION_SET(&question.source.values),
            OPTION_PROPERTY(&question.source.properties),
            OPTION_TENANT(&question.source.tenant),
            OPTION_JSON(&as_json),
            {NULL},
        });
    if (r < 0)
        return r;

    char *const *words = call->arguments.items;
    size_t count = call->arguments.count;
    question.source.policy = words[0];
    const char *usual_method = question.body ? "POST" : "GET";
    if ((r = parse_request(&question, count == 3 ? words[1] : usual_method, words[count - 1])) < 0 ||
        (r = parse_content(&question)) < 0 || (r = inspect_policy(&question.source, &question.policy)) < 0 ||
        (r = policy_require_values(question.policy)) < 0 ||
        (credential && (r = find_credential(&question, credential)) < 0))
        return r;
    if (question.policy->tenant_needed_by)
        return fail(EINVAL, "%s; name a tenant with --tenant", question.policy->tenant_needed_by);

    question.answer = must(json_pack("{sb}", "allowed", false));
    r = judge(&question);
    if (r < 0)
        return r;
    if (as_json)
        report_json(question.answer);
    else
        print_answer(&question);
    return json_get_boolean(question.answer, "allowed") ? EXIT_SUCCESS : EXIT_REFUSED;
}

const Verb verb_why = {"why",
                       "POLICY [METHOD] URL",
                       "Say whether a policy allows a request, and by which line",
                       2,
                       3,
                       .failure_status = EXIT_TROUBLE,
                       .run = run};
