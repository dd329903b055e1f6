lib_sources += files('agent.c', 'cache.c', 'egress.c', 'plan.c', 'token.c', 'unit.c')
