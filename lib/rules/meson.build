lib_sources += files('address.c', 'rule.c')
