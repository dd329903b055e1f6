lib_sources += files('agent.c', 'egress.c', 'plan.c', 'token.c', 'unit.c')
