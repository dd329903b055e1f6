#include "check.h"

#include <ftw.h>

#include "base/file.h"
#include "policy/load.h"

static void put(const char *path, const char *text) {
    assert_int_equal(file_write(AT_FDCWD, path, 0644, text, strlen(text)), 0);
}

static int enter_folder(void **state) {
    char folder[] = "/tmp/unitbox-policy-XXXXXX";

    if (!mkdtemp(folder) || chdir(folder) < 0)
        return -1;
    *state = xstrdup(folder);
    return mkdir_parents(AT_FDCWD, "site/policies", 0755) | mkdir_parents(AT_FDCWD, "shipped", 0755);
}

static int remove_entry(const char *path, const struct stat *st, int type, struct FTW *walk) {
    return remove(path);
}

static int leave_folder(void **state) {
    AUTO_FREE char *folder = *state;
    return nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

/* What is in force as JSON, or the error. It also checks that a helper would get the same policy. */
static char *load(const char *text, const char *property) {
    PolicySource source = {"./a.policy", .tenant = "acme", .site_dir = "site", .shipped_dir = "shipped"};
    CLEANUP(policy_freep) Policy *policy = NULL, *imported = NULL;

    put("a.policy", text);
    if (property)
        strv_add(&source.properties, property);
    int r = policy_load(&source, &policy);
    strv_clear(&source.properties);
    if (r < 0)
        return xstrdup(failure_message());

    AUTO_JSON json_t *exported = policy_export(policy, NULL);
    assert_int_equal(policy_import(exported, &imported), 0);
    AUTO_JSON json_t *description = policy_describe(policy), *again = policy_describe(imported);
    assert_true(json_equal(description, again));
    return json_format(description);
}

static void expect(const char *text, const char *property, const char *part) {
    AUTO_FREE char *result = load(text, property);
    assert_contains(result, part);
}

static void test_defaults(void **state) {
    expect("", NULL,
           "\"Limits\":{\"MemoryMax\":\"4G\",\"TasksMax\":\"1024\",\"ScratchMax\":\"10G\",\"RuntimeMaxSec\":"
           "\"12h\"}");
    expect("[Limits]\nMemoryMax=1G\nMemoryMax=\nTasksMax=infinity", NULL,
           "\"MemoryMax\":\"4G\",\"TasksMax\":\"infinity\"");
}

static void test_files_as_people_save_them(void **state) {
    static const char *const spellings[] = {
        "\xef\xbb\xbf[Network]\r\nAllow=GET,HEAD a.example.com/v1/\r\n[Limits]\r\nMemoryMax=1G",
        "[Network]\rAllow=GET,HEAD a.example.com/v1/\r[Limits]\rMemoryMax=1G\r",
        "\n  [ Network ] \n\tAllow \t= get, head\t A.Example.COM./v1/  "
        "\n\n[Limits]\nMemoryMax\xc2\xa0=\xc2\xa0"
        "1024 MB\n",
        "[Network]\nAllow=GET,\\ \r\n# why \xe9\n  HEAD \\\n https://a.example.com:443/v1/\n; note "
        "\\\n[Limits]\nMemoryMax=\\\n1G\\",
    };
    AUTO_FREE char *clean =
        load("[Network]\nAllow=GET,HEAD a.example.com/v1/\n[Limits]\nMemoryMax=1G\n", NULL);

    assert_contains(clean, "\"Allow\":[\"GET,HEAD a.example.com/v1/\"]");
    for (size_t i = 0; i < ELEMENTS(spellings); i++)
        expect(spellings[i], NULL, clean);
}

static void test_errors_name_file_line_and_remedy(void **state) {
    static const char *const cases[][2] = {
        {"[Limits]\n\nMemoryMx=1G", "./a.policy:3: unknown key MemoryMx=; did you mean MemoryMax=?"},
        {"[Limits]\r\nmemorymax=\\\r\n1G", ":2: unknown key memorymax=; did you mean MemoryMax=?"},
        {"[Network]\nReadOnly=/opt", ":2: ReadOnly= belongs in [Filesystem]"},
        {"[Netwrok]", ":1: unknown section [Netwrok]; did you mean [Network]?"},
        {"[Limits]\nFrobnication=9", ":2: unknown key Frobnication=; see unitbox.policy(5)"},
        {"[Service]", ":1: unknown section [Service]; see unitbox.policy(5)"},
        {"[Process]\nSystemCallFilter=@everything", "'@everything'; see systemd-analyze"},
        {"[Network", ":1: a section's line ends with ']'"},
        {"[Credential]", ":1: write [Credential NAME]"},
        {"[Limits x]", ":1: [Limits] takes no name"},
        {"Allow=a.test", ":1: Allow= stands before any [Section]"},
        {"[Network]\na.test", ":2: expected KEY=VALUE"},
        {"[Policy]\nDescription=a\033b", ":2: 'Description=a\033b' has a control character"},
        {"[Limits]\nMemoryMax=1G # plenty", ":2: MemoryMax=: '1G # plenty' is not a size"},
        {"[Limits]\nMemoryMax=512", "512B is less than the 16M"},
        {"[Limits]\nRuntimeMaxSec=0", "write infinity"},
        {"[Limits]\nCPUQuota=2", "not a percentage"},
        {"[Limits]\nAllowedCPUs=3-1", "not a list of CPUs"},
        {"[Process]\nEnvironment=A=b c", "'c' is not NAME=VALUE"},
        {"[Process]\nSystemCallFilter=~ptrce", "did you mean ptrace?"},
        {"[Process]\nNestedSandbox=maybe", "neither yes nor no"},
        {"[Process]\nAppArmorProfile=-x", "not a security label"},
        {"[Filesystem]\nReadOnly=/opt/../etc", "'..'"},
        {"[Filesystem]\nReadOnly=~alice/tools", "write it out in full"},
        {"[Network]\nAllow=a.test:8080", "needs a scheme"},
        {"[Network]\nAllow=tcp://a.test", "needs a port"},
        {"[Network]\nAllow=GET tls://a.test", "no methods or paths"},
        {"[Network]\nAllow=a.test b.test", "one rule"},
        {"[Network]\nAllow=${TENANT}.a.test", "only in the path"},
        {"[Network]\nAllow=a.test/${USER}", "the only variable is ${TENANT}"},
        {"[Network]\nAllow=*.a.test\nAllow=tls://b.a.test",
         ":3: 'tls://b.a.test' and '*.a.test' (./a.policy:2)"},
        {"[Network]\nDeny=a.test\nDeny=", ":3: Deny=: denials only add up"},
    };

    for (size_t i = 0; i < ELEMENTS(cases); i++)
        expect(cases[i][0], NULL, cases[i][1]);
}

/* Each is refused, and what its message advises is taken. */
static void test_text_that_would_be_misread(void **state) {
    static const char *const cases[][4] = {
        {"Filesystem", "Hide=.env,.npmrc", "not commas", "Hide=.env .npmrc a[,]b"},
        {"Filesystem", "Hide=\".env,.npmrc\"", "not commas", "Hide=\".env\" \".npmrc\""},
        {"Filesystem", "Hide=.env;.npmrc", "not commas", "Hide=a[;]b"},
        {"Filesystem", "Hide=.env:.npmrc", "not commas", "Hide=a[[:digit:]]"},
        {"Filesystem", "Hide=(.env|.npmrc)", "not commas", "Hide=(old)"},
        {"Filesystem", "Hide=\".env .npmrc\"", "one name with a blank", "Hide=my\\ keys"},
        {"Filesystem", "Hide=bob's al's", "one name with a blank", "Hide=\"my keys\" .env"},
        {"Filesystem", "Hide=[\".env\"]", "without brackets", "Hide=[Ss]ecret[12]"},
        {"Filesystem", "Hide=“.env”", "typographic", "Hide=bob’s"},
        {"Filesystem", "Hide=‘.env’", "typographic", "Hide='.env'"},
        {"Filesystem", "Hide=`.env`", "backtick", "Hide=.env"},
        {"Filesystem", "Hide=.env ; keys", "a comment", "Hide=.env keys"},
        {"Filesystem", "Hide=.env# keys", "a comment", "Hide=\"#*#\" a[#]"},
        {"Filesystem", "Hide==.env", "stray", "Hide=a=b"},
        {"Filesystem", "Hide=- .env", "stray", "Hide=-a"},
        {"Filesystem", "Hide=$HOME/.ssh", "not expanded", "Hide=[$]RECYCLE.BIN"},
        {"Filesystem", "Hide=~bob/.ssh", "not expanded", "Hide=*~ ~$*.docx"},
        {"Filesystem", "Hide=conf\\db.yml", "/ between folders", "Hide=conf/db.yml"},
        {"Filesystem", "Hide=^.env$", "regular expression", "Hide=[^a]*"},
        {"Filesystem", "Hide=conf/**.pem", "stands alone", "Hide=conf/**/*.pem conf/** **.key"},
        {"Filesystem", "Hide=.env Changes=discard", "a line of its own", "Hide=\"Changes=discard\""},
        {"Filesystem", "Hide=.env \\\nChanges=discard", ":3: the line before", "Hide=.env \\\n.npmrc"},
        {"Filesystem", "# keys\u2028Hide=.env", "line break", "# keys\nHide=.env"},
        {"Filesystem", "ReadOnly=/a,/b", "not one path", "ReadOnly=/a /b \"/c,/d\""},
        {"Filesystem", "ReadOnly=/a:/b", "not one path", "ReadOnly=/a:b"},
        {"Filesystem", "ReadOnly=-/a", "prefix", "ReadOnly=./-a"},
        {"Filesystem", "ReadOnly=/opt/*", "wildcard", "ReadOnly=\"/opt/*\""},
        {"Filesystem", "ReadOnly=/srv/${TENANT}", "no variable", "ReadOnly='/srv/$a'"},
        {"Filesystem", "Base=/srv/root # new", "a comment", "Base=/srv/new root"},
        {"Cache c", "Path=/c/${TENANT}", "no variable", "Path=/c"},
        {"Cache c", "Path=~/.npm ~/.cache", "one path", "Path=~/.npm"},
        {"Cache c", "Path=~/.npm Access=write", "a line of its own", "Path=~/my cache"},
        {"Policy", "Description=C:\\\n[Limits]", ":3: the line before", "Description=a, “b” # $c"},
        {"Policy", "AllowGroups=%wheel", "not a name", "AllowGroups=wheel \"domain users\""},
        {"Policy", "AllowUsers=a;b", "not a name", "AllowUsers=a@corp.test host$"},
        {"Process", "Environment=A=1,B=2", "put blanks", "Environment=A=\"1,B=2\" GODEBUG=a=1,b=2"},
        {"Process", "Environment=A=1, B=2", "put blanks", "Environment=A=1,2 B=2"},
        {"Process", "Environment=\"A=1 B=2\"", "put blanks", "Environment=\"A=1 b\""},
        {"Process", "Environment=PATH=/a:$PATH", "no variable", "Environment=A='$PATH' B=5$"},
        {"Process", "Environment=A=\"${TENANT}\"", "no variable", "Environment='A=${TENANT}'"},
        {"Process", "Environment=A=~/a", "/home/agent", "Environment=A='~/a' B=a~"},
        {"Process", "Environment=A=“b”", "typographic", "Environment=A=\"“b”\""},
        {"Process", "Environment=A=1 Hide=.env", "a line of its own", "Environment=\"Path=/a\""},
        {"Process", "SystemCallFilter=~", "name the calls", "SystemCallFilter=~ptrace"},
        {"Limits", "RuntimeMaxSec=1h30", "its unit", "RuntimeMaxSec=90"},
        {"Limits", "IOReadBandwidthMax=100Mb", "bits", "IOReadBandwidthMax=100MB"},
    };

    for (size_t i = 0; i < ELEMENTS(cases); i++) {
        AUTO_FREE char *bad = xasprintf("[%s]\n%s", cases[i][0], cases[i][1]);
        AUTO_FREE char *good = xasprintf("[%s]\n%s", cases[i][0], cases[i][3]);

        expect(bad, NULL, cases[i][2]);
        expect(good, NULL, "\"Limits\":{");
    }
}

static void test_quotes_and_unseen_characters_change_nothing(void **state) {
    AUTO_FREE char *clean = load("[Filesystem]\nHide=.env .npmrc\nBase=/srv/root\nChanges=discard\n"
                                 "[Limits]\nMemoryMax=1G\n[Cache c]\nPath=~/.npm",
                                 NULL);

    assert_contains(clean, "\"Base\":\"/srv/root\",\"Hide\":[\".env\",\".npmrc\"]");
    expect("[Filesystem]\nHide=\u200b.env\u3000.npm\u00adrc\ufeff\nBase=\"/srv/root\"\nChanges='discard'\n"
           "[Limits]\nMemoryMax=\"1G\"\n[Cache c]\nPath=\"~/.npm\"",
           NULL, clean);
}

static void test_settings_of_a_run_under_way_are_not_linted(void **state) {
    CLEANUP(policy_freep) Policy *policy = NULL;
    AUTO_JSON json_t *exported =
        json_pack("{ss, s[{ss, ss, ss, ss, ss}]}", "name", "a", "settings", "section", "Filesystem", "key",
                  "Hide", "value", "a,b", "origin", "-p", "folder", "/");

    assert_int_equal(policy_import(exported, &policy), 0);
    assert_string_equal(policy->filesystem.hide.items[0], "a,b");
}

static void test_order_of_defaults_includes_and_properties(void **state) {
    put("site/defaults.policy",
        "[Policy]\nDescription=site\n[Limits]\nTasksMax=10\nMemoryMax=1G\n[Network]\nDeny=d.test");
    put("shipped/base.policy", "[Network]\nAllow=shipped.test");
    put("site/policies/base.policy", "[Policy]\nDescription=base\n[Network]\nAllow=base.test");
    put("shipped/left.policy", "[Policy]\nInclude=base\n[Limits]\nTasksMax=20");
    put("right.policy", "[Policy]\nInclude=base");

    const char *text =
        "[Policy]\nDescription=own\nInclude=left right.policy\n[Network]\nAllow=own.test/${TENANT}/";
    expect(text, "Allow = p.test",
           "\"Allow\":[\"base.test\",\"own.test/acme/\",\"p.test\"],\"Deny\":[\"d.test\"]");
    expect(text, "MemoryMax=2G",
           "{\"Description\":\"own\"},\"Limits\":{\"MemoryMax\":\"2G\",\"TasksMax\":\"20\"");
    expect(text, "Allow=", "\"Network\":{\"Deny\":[\"d.test\"]}");
    expect(text, "Secret=x", "-p: Secret= belongs in [Credential NAME]");
    expect("[Policy]\nInclude=absent", NULL, "./a.policy:2: Include=: no policy 'absent'");
}

static void test_dangling_site_policy_does_not_yield_to_the_shipped_one(void **state) {
    put("shipped/base.policy", "[Network]\nAllow=shipped.test");
    expect("[Policy]\nInclude=base", NULL, "shipped.test");
    assert_int_equal(symlink("gone", "site/policies/base.policy"), 0);
    expect("[Policy]\nInclude=base", NULL, "cannot open site/policies/base.policy");
}

static void test_limits_of_a_policy(void **state) {
    for (int i = 1; i <= POLICY_DEPTH_MAX + 1; i++) {
        AUTO_FREE char *path = xasprintf("shipped/%d.policy", i),
                       *text = xasprintf("[Policy]\nInclude=%d", i + 1);
        put(path, i <= POLICY_DEPTH_MAX ? text : "[Network]\nAllow=deep.test");
    }
    expect("[Policy]\nInclude=2", NULL, "deep.test");
    expect("[Policy]\nInclude=1", NULL, "more than 8 deep");
    expect("[Policy]\nInclude=./a.policy", NULL, "includes itself");
    expect("", "Include=/dev/zero", "may take up 1M");

    AUTO_FREE char *large = xcalloc(POLICY_SIZE_MAX + 2, 1);
    memset(large, '\n', POLICY_SIZE_MAX);
    expect(large, NULL, "\"Limits\"");
    large[POLICY_SIZE_MAX] = '\n';
    expect(large, NULL, "may take up 1M");
}

int main(void) {
#define IN_FOLDER(test) cmocka_unit_test_setup_teardown(test, enter_folder, leave_folder)
    const struct CMUnitTest tests[] = {
        IN_FOLDER(test_defaults),
        IN_FOLDER(test_files_as_people_save_them),
        IN_FOLDER(test_errors_name_file_line_and_remedy),
        IN_FOLDER(test_text_that_would_be_misread),
        IN_FOLDER(test_quotes_and_unseen_characters_change_nothing),
        IN_FOLDER(test_settings_of_a_run_under_way_are_not_linted),
        IN_FOLDER(test_order_of_defaults_includes_and_properties),
        IN_FOLDER(test_dangling_site_policy_does_not_yield_to_the_shipped_one),
        IN_FOLDER(test_limits_of_a_policy),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
