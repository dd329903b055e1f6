lib_sources += files(
    'audit.c', 'changes.c', 'client.c', 'direct.c',
    'methods.c', 'questions.c', 'rules.c', 'runs.c', 'live.c', 'logs.c', 'output.c', 'request.c',
    'start.c', 'stores.c', 'secrets.c',
)
