#pragma once

/* Each section of the policy language is one table of keys. A new key is a row and, at most, a function. */

#include <stddef.h>

#include "base/json.h"
#include "base/strv.h"
#include "rules/rule.h"

typedef struct Policy Policy;

/* One KEY=VALUE line. */
typedef struct Setting {
    const char *section;
    const char *name; /* of a named section, else NULL */
    const char *key;
    const char *value;
    const char *origin; /* FILE:LINE, or "-p" */
    const char *folder; /* what a relative path is relative to */
} Setting;

typedef struct Key {
    const char *name;
    /* An empty value clears a list and returns anything else to its default. */
    int (*parse)(Policy *policy, const Setting *setting, void *field);
    size_t offset; /* of the field, in what Section.open returns */
    bool single;   /* it takes one value, so quotes round all of it are dropped */
    /* Optional: see lint.h. It gets the value with its quotes, after `parse` has taken it. */
    int (*lint)(const char *value);
} Key;

typedef struct Section {
    const char *name;
    bool named;
    const Key *keys; /* ends with a NULL name */
    /* Finds or makes what the keys fill in; NULL, with a message, if it cannot. */
    void *(*open)(Policy *policy, const Setting *setting);
    /* Optional: checks that need the whole policy. A message starts with the origin at fault. */
    int (*verify)(Policy *policy);
    /* Adds what is in force as "Key": "value" or ["value", …]; a named section adds "NAME": {…}. */
    void (*describe)(const Policy *policy, json_t *object);
    void (*clear)(Policy *policy);
} Section;

/* Parsers for common kinds of field. */
int key_string(Policy *policy, const Setting *setting, void *field);   /* char * */
int key_boolean(Policy *policy, const Setting *setting, void *field);  /* bool */
int key_words(Policy *policy, const Setting *setting, void *field);    /* Strv */
int key_accounts(Policy *policy, const Setting *setting, void *field); /* Strv of users or groups */
int key_paths(Policy *policy, const Setting *setting, void *field);    /* Strv, made absolute */
int key_allow(Policy *policy, const Setting *setting, void *field);    /* RuleList */
int key_deny(Policy *policy, const Setting *setting, void *field);     /* RuleList; never cleared */
int key_match(Policy *policy, const Setting *setting, void *field);    /* the same */
int key_ask(Policy *policy, const Setting *setting, void *field);      /* the section's allowing RuleList */

/* An absolute path without empty, "." or ".." components. */
int setting_path(const Setting *setting, const char *path, char **ret);

/* Adds the setting's words to a list without repeats, or clears that. */
typedef int (*PathParser)(const Setting *setting, const char *word, char **ret);
int setting_add_paths(const Setting *setting, PathParser parse, Strv *paths);

/* For Section.describe. Each adds nothing for NULL or an empty list. */
void describe_string(json_t *object, const char *key, const char *value);
void describe_words(json_t *object, const char *key, const Strv *words);
/* The key "Ask" takes the rules of an Ask=, and any other key the rest. */
void describe_rules(json_t *object, const char *key, const RuleList *rules);

/* For a key with two words. An empty value is `off`. */
int setting_choose(const Setting *setting, const char *off, const char *on, bool *ret);
