lib_sources += files(
    'address.c', 'condition.c', 'fold.c', 'index.c', 'match.c', 'name-servers.c', 'path.c', 'request.c', 'rule.c', 'scheme.c', 'set.c', 'secret-mark.c', 'sql-condition.c',
)
