lib_sources += files('audit.c', 'changes.c', 'client.c', 'methods.c', 'runs.c', 'start.c', 'stores.c')
