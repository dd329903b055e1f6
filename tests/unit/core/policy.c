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
        "[Network]\nAllow=GET,\\ \r\n# why \xe9\n  HEAD \\\n https://a.example.com:443/v1/#top\n; note "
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
        {"[Filesystem]\nReadOnly=~/tools", "write it out in full"},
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
    expect("[Policy]\nInclude=/dev/zero", NULL, "may take up 1M");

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
        IN_FOLDER(test_order_of_defaults_includes_and_properties),
        IN_FOLDER(test_dangling_site_policy_does_not_yield_to_the_shipped_one),
        IN_FOLDER(test_limits_of_a_policy),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
