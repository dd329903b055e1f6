lib_sources += files('address.c', 'match.c', 'name-servers.c', 'path.c', 'request.c', 'rule.c')
