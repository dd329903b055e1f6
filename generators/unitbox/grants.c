#include "grants.h"

#include "base/alloc.h"
#include "base/text.h"
#include "policy/database.h"
#include "report.h"

static void heading(const char *title, const char *name) {
    printf("\n%s%s%s%s\n", colour(COLOUR_BOLD), title, name, colour(COLOUR_OFF));
}

static PRINTF(1, 2) void say(const char *format, ...) {
    va_list arguments;

    va_start(arguments, format);
    AUTO_FREE char *text = report_format(format, arguments);
    va_end(arguments);
    printf("  %s\n", text);
}

/* A key of the description, with the sentence that it goes into. */
typedef struct Phrase {
    const char *key, *before, *after;
} Phrase;

static void say_phrases(const json_t *section, const Phrase *phrase) {
    for (; phrase->key; phrase++) {
        CLEANUP(strv_clear) Strv words = {0};
        json_t *value = json_object_get(section, phrase->key), *item;
        size_t i;

        if (json_is_string(value))
            strv_add(&words, json_string_value(value));
        json_array_foreach (value, i, item)
            strv_add(&words, json_string_value(item));

        AUTO_FREE char *text = strv_join(&words, ", ");
        if (words.count > 0)
            say("%s%s%s.", phrase->before, streq(text, "infinity") ? "unlimited" : text, phrase->after ?: "");
    }
}

static void say_rule(const Rule *rule, const char *verb) {
    AUTO_FREE char *methods = strv_join(&rule->methods, ", ");
    const char *start = *methods ? strchr(rule->text, ' ') + 1 : rule->text,
               *conditions = strchrnul(start, ' ');
    AUTO_FREE char *place = xstrndup(start, (size_t)(conditions - start));
    bool below = rule->path && (rule->deny || text_ends_with(rule->path, "/"));

    if (scheme_is_tunnel(rule->scheme))
        say("%s connect to %s%s.", verb, place, rule->deny ? "" : ", and exchange anything unread");
    else if (scheme_is_sql(rule->scheme))
        say("%s run %s in %s%s%s%s.", verb, *conditions ? "statements" : "any statement",
            rule->path ? "" : "every database of ", place, *conditions ? ", with" : "", conditions);
    else
        say("%s %s%s %s%s%s%s%s.", verb, *methods ? methods : "send any request", *methods ? "" : " to",
            place,
            below        ? " and all below it"
            : rule->path ? ""
                         : ", on any path",
            rule->scheme == SCHEME_HTTP && !rule->deny ? ", unencrypted" : "", *conditions ? ", with" : "",
            conditions);
}

static void say_rules(const RuleList *rules, const char *verb) {
    for (size_t i = 0; i < rules->count; i++)
        say_rule(&rules->items[i], rules->items[i].ask ? "Needs approval to" : verb);
}

static void print_network(const Policy *policy, const json_t *section) {
    const NetworkPolicy *network = &policy->network;

    heading("Network", "");
    if (!network_is_used(network))
        say(policy->credentials.count > 0 ? "Nothing but what its credentials allow." : "None.");
    say_rules(&network->allow, "May");
    say_rules(&network->deny, "May never");
    for (size_t i = 0; i < network->host_ports.count; i++)
        say("May reach port %u of the host's loopback, as its own port %u.",
            network->host_ports.items[i].host, network->host_ports.items[i].inner);
    for (size_t i = 0; i < network->published.count; i++)
        say("Root and the caller may reach its port %u, as port %u of the loopback.",
            network->published.items[i].inner, network->published.items[i].host);
    if (network->ask_unlisted)
        say("Needs approval to reach a host that no rule names.");
    say_phrases(section, (const Phrase[]){{"AskTimeoutSec", "A request waits ", " for approval"},
                                          {"AskCommand", "Approvers are told by "},
                                          {"AllowLookup", "May look up the SRV and TXT records of "},
                                          {"ExpectRefusal", "Refusals are audited but not shown for "},
                                          {"Record", "The audit has the values of "},
                                          {"PublishUsers", "Published ports are also open to the users "},
                                          {"PublishGroups", "Published ports are also open to the groups "},
                                          {"AllowPrivate", "Those hosts may have private addresses in "},
                                          {"TrustCA", "Servers may also be certified by "},
                                          {"UpstreamProxy", "Traffic crosses the proxy "},
                                          {"UpstreamProxyExcept", "It goes directly to "},
                                          {NULL}});
}

static void print_token(const Credential *credential, const json_t *section) {
    CLEANUP(strv_clear) Strv names = {0};

    credential_variables(credential, &names);
    AUTO_FREE char *variables = strv_join(&names, ", $");

    if (credential->expose)
        say("The agent holds the real secret, in $%s.", variables);
    else if (credential_is_for_database(credential))
        say("The agent holds a placeholder in $%s; the proxy logs in as %s.", variables,
            credential->user ?: "the leased user");
    else
        say("The agent holds a placeholder in $%s; the proxy swaps it in the %s %s.", variables,
            credential->parameter ? "query parameter" : "header",
            credential->parameter ?: credential->header ?: "Authorization");
    if (credential->type == CREDENTIAL_STATIC && text_after(credential->secret, SECRET_OF_CALLER))
        say("It stands for the secret %s, which the caller hands in.",
            credential->secret + strlen(SECRET_OF_CALLER));
    else if (credential->type == CREDENTIAL_STATIC && text_after(credential->secret, SECRET_OF_USER))
        say("It stands for the caller's own secret, from `unitbox secret set %s`.",
            credential->secret + strlen(SECRET_OF_USER));
    else if (credential->type == CREDENTIAL_STATIC)
        say("It stands for the long-lived secret %s.", credential->secret);
    else
        say("Each run gets a token of its own (%s).", credential_type_name(credential->type));
    say_phrases(section, (const Phrase[]){{"TokenURL", "It comes from "},
                                          {"URL", "It comes from "},
                                          {"Command", "It comes from the command "},
                                          {"RefreshToken", "It is got with the refresh token ",
                                           ", or the one that has replaced it"},
                                          {"Scope", "Its scope is "},
                                          {"Repositories", "It is good for "},
                                          {"Permissions", "Its permissions are "},
                                          {"Policies", "Its Vault policies are "},
                                          {"Path", "It is leased from "},
                                          {"RoleARN", "Its role is "},
                                          {"SessionPolicy", "Its session policy is "},
                                          {"Settings", "Its sessions are pinned to "},
                                          {"RowsMax", "A run may read ", " rows"},
                                          {NULL}});
    /* These issuers decide for themselves. */
    if (credential->type == CREDENTIAL_OAUTH2 || credential->type == CREDENTIAL_EXEC)
        say_phrases(
            section,
            (const Phrase[]){{"Lifetime", "If it comes without an expiry, it is taken to last "}, {NULL}});
    else
        say_phrases(section, (const Phrase[]){{"Lifetime", "It lasts ", " at a time"}, {NULL}});
}

static void print_credential(const Credential *credential, const json_t *section) {
    heading("Credential ", credential->name);
    if (credential->type == CREDENTIAL_SSH_KEY)
        say("The SSH key %s, which the agent never holds, signs logins as %s to the servers below, if they "
            "have a pinned host key.",
            credential->secret, credential->user);
    else if (credential->type != CREDENTIAL_CLIENT_CERTIFICATE)
        print_token(credential, section);
    if (credential->client_certificate && (credential->url || credential->token_url))
        say("The issuer is shown the client certificate %s.", credential->client_certificate);
    if (credential->client_certificate && !credential->expose)
        say("The requests below go with the client certificate %s, whose key the agent never holds.",
            credential->client_certificate);
    if (credential->cookies)
        say("Cookies pass both ways on its hosts.");
    say_phrases(section, (const Phrase[]){{"HarmlessNames", "Its hosts may be sent any value in "}, {NULL}});
    say_rules(&credential->allow, "May");
}

static void print_budget(const Budget *budget, const json_t *description) {
    AUTO_FREE char *title = xasprintf("Budget %s", budget->name);

    heading(title, "");
    say_rules(&budget->match, "Pays to");
    say_phrases(json_object_get(description, title),
                (const Phrase[]){{"RequestsMax", "It holds ", " requests"},
                                 {"Sum", "It adds up "},
                                 {"SumMax", "The sum may reach "},
                                 {"Per", "There is one for each "},
                                 {"Window", "It counts over "},
                                 {NULL}});
}

static void print_cache(const CachePolicy *cache) {
    say("May read%s the cache %s at %s%s%s%s.", cache->writable ? " and write" : "", cache->name, cache->path,
        cache->share & SHARE_POLICIES ? ", shared between policies" : "",
        cache->share & SHARE_CALLERS ? ", shared between callers" : "",
        cache->share & SHARE_TENANTS ? ", shared between tenants" : "");
}

static void print_files(const Policy *policy, const json_t *section) {
    static const char *const fates[] = {
        [CHANGES_KEEP] = "wait for `unitbox apply`",
        [CHANGES_DISCARD] = "are discarded",
        [CHANGES_APPLY] = "are applied, without review, if the run succeeds",
    };
    const FilesystemPolicy *files = &policy->filesystem;

    heading("Files", "");
    say("Sees %s, %s, and an empty home.", files->base ?: "the host's /usr",
        files->writable_base ? "as a writable copy" : "read-only");
    say("Changes to its workspace %s.", fates[files->changes]);
    say_phrases(section, (const Phrase[]){{"ReadOnly", "May also read "},
                                          {"Import", "Gets a copy of the caller's "},
                                          {"Programs", "May run the caller's "},
                                          {"Templates", "Gets the files in "},
                                          {"Hide", "Cannot read "},
                                          {NULL}});
    if (policy->filesystem.persistent_home)
        say("Keeps its home, of up to %s, for later runs of the same caller, tenant and workspace.",
            format_size(filesystem_home_max(&policy->filesystem)).text);
    for (size_t i = 0; i < policy->caches.count; i++)
        print_cache(&policy->caches.items[i]);
}

static void print_process(const Policy *policy, json_t *description) {
    heading("Process", "");
    say_phrases(json_object_get(description, "Limits"),
                (const Phrase[]){{"MemoryMax", "Memory: "},
                                 {"TasksMax", "Processes and threads: "},
                                 {"ScratchMax", "Disk: "},
                                 {"RuntimeMaxSec", "Time: "},
                                 {"CPUQuota", "CPU: "},
                                 {"AllowedCPUs", "Runs only on CPUs "},
                                 {"IOReadBandwidthMax", "Reads up to ", " a second"},
                                 {"IOWriteBandwidthMax", "Writes up to ", " a second"},
                                 {"UploadMax", "May send ", " in all"},
                                 {NULL}});
    say_phrases(json_object_get(description, "Process"),
                (const Phrase[]){{"Environment", "Starts with "},
                                 {"PassEnvironment", "Gets the caller's "},
                                 {"SystemCallFilter", "Its system call filter is changed by "},
                                 {"AppArmorProfile", "Is confined by the AppArmor profile "},
                                 {"SELinuxContext", "Is confined by the SELinux context "},
                                 {NULL}});
    if (policy->process.nested_sandbox)
        say("May make namespaces and mounts, which exposes more of the kernel.");
}

void grants_print(const Policy *policy, json_t *description) {
    printf("Policy %s is valid%s%s\n", policy->name, policy->description ? ": " : ".",
           policy->description ?: "");
    print_network(policy, json_object_get(description, "Network"));
    for (size_t i = 0; i < policy->credentials.count; i++) {
        AUTO_FREE char *title = xasprintf("Credential %s", policy->credentials.items[i].name);
        print_credential(&policy->credentials.items[i], json_object_get(description, title));
    }
    for (size_t i = 0; i < policy->budgets.count; i++)
        print_budget(&policy->budgets.items[i], description);
    print_files(policy, json_object_get(description, "Filesystem"));
    print_process(policy, description);

    heading("People", "");
    say("Root may start it, and change the rules of a live run.");
    say_phrases(json_object_get(description, "Policy"),
                (const Phrase[]){{"AllowUsers", "These users may start it: "},
                                 {"AllowGroups", "These groups may start it: "},
                                 {"OperatorUsers", "These users may change the rules of their own runs: "},
                                 {"OperatorGroups", "These groups may change the rules of their own runs: "},
                                 {"ApproverUsers", "These users may approve requests: "},
                                 {"ApproverGroups", "These groups may approve requests: "},
                                 {"Parameters", "The caller gives "},
                                 {"Pool", "", " sandboxes wait ready"},
                                 {NULL}});
    say_phrases(json_object_get(description, "Agent"),
                (const Phrase[]){{"ExecStart", "As a service it runs "}, {NULL}});
}
