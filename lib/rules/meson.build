lib_sources += files('address.c', 'match.c', 'path.c', 'rule.c')
