lib_sources += files(
    'control.c', 'ending.c', 'etc-copy.c', 'helper.c', 'live.c', 'proxy.c', 'question.c', 'record.c', 'start-times.c', 'run.c', 'scratch.c', 'secret.c', 'units.c',
)
