#include "proxy/hiding.h"

#include "base/alloc.h"
#include "base/text.h"

static const char *store(Strv *storage, char *text) {
    strv_take(storage, text);
    return text;
}

AuditRecord record_hide_secrets(const Policy *policy, const AuditRecord *record, Strv *storage) {
    AuditRecord shown = *record;
    const char **texts[] = {&shown.reason,        &shown.suggestion,      &shown.target.host,
                            &shown.target.method, &shown.target.override, &shown.query,
                            &shown.recorded,      &shown.mcp_method,      &shown.mcp_tool,
                            &shown.statement,     &shown.tables};

    if (policy->network.secrets.rules.count == 0)
        return shown;
    for (size_t i = 0; i < ELEMENTS(texts); i++)
        if (*texts[i])
            *texts[i] = store(storage, policy_hide_in_text(policy, *texts[i]));
    if (record->target.path)
        shown.target.path =
            store(storage, policy_hide_in_path(policy, record->target.host, record->target.path));
    return shown;
}

static void hide(const Policy *policy, char **text) {
    string_replace(text, policy_hide_in_text(policy, *text));
}

void question_hide_secrets(const Policy *policy, const Target *target, Question *question) {
    if (policy->network.secrets.rules.count == 0)
        return;

    char *start = strchrnul(question->url + strlen(scheme_name(target->scheme)) + strlen("://"), '/');
    AUTO_FREE char *path = xstrndup(start, strcspn(start, "?"));
    AUTO_FREE char *shown = policy_hide_in_path(policy, target->host, path);
    string_replace(&question->url, xasprintf("%.*s%s%s", (int)(start - question->url), question->url, shown,
                                             start + strlen(path)));
    hide(policy, &question->url);
    hide(policy, &question->body);
    for (size_t i = 0; i < question->headers.count; i++)
        hide(policy, &question->headers.items[i]);
}
